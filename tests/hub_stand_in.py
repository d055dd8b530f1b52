"""A stand-in for the Hugging Face Hub: enough for `huggingface_hub` to upload, with LFS, and to download."""

import base64
import hashlib
import json
from dataclasses import dataclass, field

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response

TOKEN = "hf_stand_in"


@dataclass
class Repo:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)
    card: dict | None = None

    @property
    def sha(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class Refused(Exception):
    pass


def hub_app():
    """`state.repos` holds what it has."""
    app = FastAPI()
    repos, blobs = {}, {}
    app.state.repos = repos

    @app.exception_handler(Refused)
    def refuse(request, error):
        return JSONResponse({"error": error.args[1]}, error.args[0], {"X-Error-Code": error.args[1]})

    def signed_in(request):
        return request.headers.get("authorization") == f"Bearer {TOKEN}"

    def repo_of(request):
        repo = repos.get("{owner}/{name}".format(**request.path_params))
        if repo is None or (repo.private and not signed_in(request)):
            raise Refused(404, "RepoNotFound")
        return repo

    @app.post("/api/repos/create")
    async def create(request: Request):
        if not signed_in(request):
            raise Refused(401, "Unauthorized")
        body = await request.json()
        name = f"{body['organization']}/{body['name']}"
        status = 409 if name in repos else 200
        repos.setdefault(name, Repo(private=body.get("private") or body.get("visibility") == "private"))
        return JSONResponse({"url": f"{request.base_url}{name}"}, status)

    @app.post("/api/validate-yaml")
    def validate():
        return {}

    @app.get("/api/models/{owner}/{name}")
    @app.get("/api/models/{owner}/{name}/revision/{revision}")
    def info(owner: str, name: str, request: Request):
        repo = repo_of(request)
        siblings = [{"rfilename": path} for path in repo.files]
        return {
            "id": f"{owner}/{name}",
            "sha": repo.sha,
            "private": repo.private,
            "siblings": siblings,
            "cardData": repo.card,
        }

    @app.get("/api/models/{owner}/{name}/tree/{revision}")
    def tree(request: Request):
        files = repo_of(request).files.items()
        return [{"type": "file", "path": path, "size": len(x), "oid": hashlib.sha1(x).hexdigest()} for path, x in files]

    @app.post("/api/models/{owner}/{name}/preupload/main")
    async def preupload(request: Request):
        paths = [each["path"] for each in (await request.json())["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    @app.post("/{owner}/{name}.git/info/lfs/objects/batch")
    async def batch(request: Request):
        objects = (await request.json())["objects"]
        return {
            "objects": [{**x, "actions": {"upload": {"href": f"{request.base_url}blobs/{x['oid']}"}}} for x in objects]
        }

    @app.put("/blobs/{oid}")
    async def upload(oid: str, request: Request):
        blobs[oid] = await request.body()

    @app.post("/api/models/{owner}/{name}/commit/main")
    async def commit(owner: str, name: str, request: Request):
        repo = repo_of(request)
        for line in map(json.loads, (await request.body()).splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                del repo.files[value["path"]]
            elif kind != "header":
                repo.files[value["path"]] = (
                    base64.b64decode(value["content"]) if kind == "file" else blobs[value["oid"]]
                )
        return {"commitUrl": f"{request.base_url}{owner}/{name}/commit/{repo.sha}", "commitOid": repo.sha}

    @app.api_route("/{owner}/{name}/resolve/{revision}/{path:path}", methods=["GET", "HEAD"])
    def resolve(path: str, request: Request):
        repo = repo_of(request)
        if path not in repo.files:
            raise Refused(404, "EntryNotFound")
        content = repo.files[path]
        return Response(content, headers={"X-Repo-Commit": repo.sha, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'})

    return app
