"""A page as a reader without JavaScript gets it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response = response
        self.elements = []
        self._pieces = []
        self.feed(response.text)
        self.raw_text = "".join(self._pieces)
        self.text = " ".join(self.raw_text.split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag in ("dd", "td", "th", "li", "small", "text"):
            self._pieces.append(" ")

    def handle_data(self, data):
        self._pieces.append(data)

    def all(self, tag, **wanted):
        """The attributes of each such element."""
        return [
            found
            for name, found in self.elements
            if name == tag and all(found.get(k.rstrip("_")) == v for k, v in wanted.items())
        ]

    @property
    def links(self):
        return [found["href"] for found in self.all("a")]
