"""The entries of a feed."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Long, ShownFrom, about
from kledger.api.types.runs import Run
from kledger.views.news import NewsKind, NewsView

strawberry.enum(NewsKind, description="What happened to a run.")


@strawberry.type(description="A verdict, new findings, a retraction or a group's new record.")
class News(ShownFrom[NewsView]):
    kind: NewsKind = about("Which of those it is.")
    position: Long = about("The position of the event that brought it about.")
    recorded_at: datetime = about("When that event was recorded.")
    run: Run = about("The run that it is about.")
    title: str = about("What happened, in a few words.")
    summary: str = about("The reasons or details, in sentences.")
