-- Posts each line of the file named after `--` in turn.
local prepared, turn = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    prepared[#prepared + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, line)
  end
end

function request()
  turn = turn % #prepared + 1
  return prepared[turn]
end
