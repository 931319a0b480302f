// One GraphQL operation over graphql-transport-ws. The socket carries the session's cookie.

/** Calls `next` with each response, then `ended` once, with whether it ended in good order. */
export function operate(payload, next, ended) {
  const socket = new WebSocket(
    `${location.origin.replace(/^http/, "ws")}/graphql`,
    "graphql-transport-ws",
  );
  const send = (message) => socket.send(JSON.stringify(message));
  const stop = (orderly) => {
    socket.onmessage = socket.onclose = null;
    socket.close();
    ended(orderly);
  };
  socket.onopen = () => send({ type: "connection_init" });
  socket.onclose = () => stop(false);
  socket.onmessage = (event) => {
    const message = JSON.parse(event.data);
    if (message.type === "connection_ack") send({ id: "1", type: "subscribe", payload });
    if (message.type === "ping") send({ type: "pong" });
    if (message.type === "next") next(message.payload);
    if (message.type === "error") next({ errors: message.payload });
    if (message.type === "error" || message.type === "complete") stop(true);
  };
  return () => socket.onclose && stop(true);
}

/** A page of this site, parsed. Its scripts do not run. */
export async function fetchPage(address, options) {
  const response = await fetch(address, options);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}
