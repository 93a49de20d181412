"""An emulator of GCS on the loopback port `argv[1]`. As GCS does, it refuses a range that holds no byte."""

import sys
from http import HTTPStatus

from gcp_storage_emulator import server

close = server.Response.close


def strictly(response):
    if response.status == HTTPStatus.PARTIAL_CONTENT and not response._content:
        response.status, response._headers = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, {}
    close(response)


if __name__ == "__main__":
    server.Response.close = strictly
    server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").run()
