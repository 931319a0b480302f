"""The API, used in a browser by the pages of other origins."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kledger import Client
from kledger.api.origins import AllowedOrigins
from tests.asking import refused
from tests.claims import claim
from tests.runners import new_token
from tests.servers import served

# Asks who the viewer is, in each way that a page can. A name, null, or why there is no answer.
VIEWERS = """async ({ url, token, credentials }) => {
  const api = `${url}/graphql`, query = "{ viewer { name } }", inUrl = `${api}?query=${query}`;
  const signed = token ? { Authorization: `Bearer ${token}` } : {};
  const fetched = async (address, { headers, ...options }) =>
    (await fetch(address, { credentials, headers: { ...headers, ...signed }, ...options })).text();
  const post = (Accept) => fetched(api, {
    method: "POST",
    headers: { Accept, "Content-Type": "application/json" },
    body: JSON.stringify({ query }),
  });
  const socket = () => new Promise((resolve, reject) => {
    const opened = new WebSocket(api.replace("http", "ws"), "graphql-transport-ws");
    const send = (message) => opened.send(JSON.stringify(message));
    opened.onopen = () => send({ type: "connection_init", payload: signed });
    opened.onerror = reject;
    opened.onmessage = ({ data }) => JSON.parse(data).type == "connection_ack"
      ? send({ type: "subscribe", id: "1", payload: { query } })
      : resolve(data);
  });
  const ways = [post("application/json"), fetched(inUrl, {}), post("text/event-stream"), socket()];
  const viewer = (text) => text.match(/"(?:viewer|name|code)":"?(\\w+)/)[1];
  return Promise.all(ways.map((way) => way.then(viewer, () => "blocked")));
}"""
FIRST_EVENT = """(url) => new Promise((resolve, reject) => {
  const events = new EventSource(`${url}/graphql?query=subscription{events(after:0){position}}`);
  events.addEventListener("next", ({ data }) => { events.close(); resolve(JSON.parse(data)); });
  events.onerror = reject;
})"""
STATUS = "(url) => fetch(url).then((answer) => answer.status, () => 'blocked')"


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """Two other origins. The first differs only by its port, so browsers do send it cookies."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path_factory.mktemp("empty"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield [f"http://{host}:{pages.server_port}" for host in ("127.0.0.1", "localhost")]
        pages.shutdown()


@pytest.fixture(scope="module")
def server(origins, tmp_path_factory):
    db = tmp_path_factory.mktemp("origins") / "ledger.db"
    flags = ("--allow-origin", f"{origins[0].upper()}/", "--allow-origin", "*")
    with Client(db) as operator, served(db, *flags) as server:
        operator.ingest([claim()])
        server.token = new_token(operator, "lab")
        yield server


@pytest.fixture
def tab(browser, server):
    """Signed in to the server."""
    with browser.new_context() as context:
        tab = context.new_page()
        context.request.post(f"{server.url}/sign-in", form={"token": server.token})
        yield tab


def viewers(tab, url, token=None, credentials="same-origin"):
    return tab.evaluate(VIEWERS, {"url": url, "token": token, "credentials": credentials})


@pytest.mark.slow
def test_named_origin_may_send_a_token_but_never_the_cookie(tab, server, origins):
    tab.goto(server.url)
    assert viewers(tab, server.url) == ["lab"] * 4
    tab.goto(origins[0])
    assert viewers(tab, server.url) == ["null"] * 4
    assert viewers(tab, server.url, server.token) == ["lab"] * 4
    assert viewers(tab, server.url, credentials="include") == ["blocked"] * 3 + ["null"]
    paths = ("checkpoint", "artifacts/none", "runs", "metrics")
    statuses = [tab.evaluate(STATUS, f"{server.url}/{path}") for path in paths]
    assert statuses == [200, 404, "blocked", "blocked"]


def test_star_lets_any_origin_read_without_a_token(tab, server, origins):
    tab.goto(origins[1])
    assert viewers(tab, server.url) == ["null"] * 4
    assert tab.evaluate(FIRST_EVENT, server.url) == {"data": {"events": {"position": 1}}}
    assert viewers(tab, server.url, server.token) == ["blocked"] * 3 + ["FORBIDDEN"]


def test_no_other_origin_is_allowed_by_default(tab, showcase, origins):
    tab.goto(origins[0])
    assert viewers(tab, showcase.url) == ["blocked"] * 4


def test_origin_is_a_scheme_and_a_host():
    assert AllowedOrigins(["https://Example.com:443/"]).allows("https://example.com")
    for text in ("example.com", "https://example.com/app", "https://*.example.com", "null", ""):
        with refused("INVALID", "is not an origin"):
            AllowedOrigins([text])
