"""Dask's dashboard, behind an address that cannot be guessed, since every user of a node can reach its loopback."""

import logging
import secrets
from typing import Any

from distributed import Scheduler
from distributed.http.utils import get_handlers
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application

# Pages that only show. Dask's API and proxy are left out, whatever the user's own settings.
_PAGES = "scheduler.info", "scheduler.json", "health", "statics"
_WITHHELD = "hardware"  # merely opening this page runs benchmarks on every worker
_LOGS_OF_REQUESTS = "tornado.access", "tornado.application", "tornado.general", "bokeh"


class _Gate(Router):
    """It stands before all of Dask's pages, as some of them give the others' addresses away."""

    def __init__(self, scheduler: Scheduler, token: str) -> None:
        self._scheduler = scheduler
        self._token = token
        self._nothing = Application()
        self._built = False

    def _build(self) -> None:
        """On the first visit: importing Bokeh takes longer than all else that starts a cluster."""
        from distributed.dashboard.scheduler import connect

        scheduler = self._scheduler
        pages = get_handlers(scheduler, [f"distributed.http.{page}" for page in _PAGES], prefix=self._token)
        scheduler.http_application.add_handlers(".*", pages)
        connect(scheduler.http_application, scheduler.http_server, scheduler, prefix=f"/{self._token}")
        for name in _LOGS_OF_REQUESTS:  # a failed request would put its address in the job's log
            logging.getLogger(name).addFilter(lambda record, token=self._token: token not in record.getMessage())  # type: ignore[misc]
        self._built = True

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate:
        token, _, page = request.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(), self._token.encode()) or page.startswith(_WITHHELD):
            return self._nothing.find_handler(request, **options)
        if not self._built:
            self._build()
        return self._scheduler.http_application.find_handler(request, **options)


def serve(scheduler: Scheduler) -> str:
    """Returns the token: the dashboard is at /TOKEN/status. The scheduler must have been given no pages of its own."""
    token = secrets.token_hex(16)
    scheduler.http_server.request_callback = _Gate(scheduler, token)
    return token
