"""What every connection to a model server has in common."""

# Under uvicorn's five seconds, so that a request is never sent on a connection that the server is closing.
KEEP_ALIVE_SECONDS = 4
