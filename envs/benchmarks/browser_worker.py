"""One BrowserGym episode, as a program: a JSON line in, a JSON line out.

BrowserGym drives one blocking Playwright per process, so each episode has its own. This file imports nothing of
effort-router, and so also runs in another virtual environment, which WebArena's dependencies need.
"""

import importlib
import importlib.resources
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

# No action uploads a file. WebArena's are those of its paper, less the answer, which is a reply in words.
COMMON = ["click", "fill", "select_option", "hover", "scroll", "keyboard_press"]
ACTIONS = {
    "miniwob": [*COMMON, "dblclick", "press", "focus", "clear", "drag_and_drop"],
    "webarena": [*COMMON, "goto", "go_back", "go_forward", "new_tab", "tab_focus", "tab_close"],
}
NO_NETWORK = "--host-resolver-rules=MAP * ~NOTFOUND"


class Channel:
    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever libraries print must stay off the channel

    def send(self, **values: Any) -> None:
        print(json.dumps(values), file=self._out, flush=True)

    def receive(self) -> dict[str, Any]:
        return json.loads(sys.stdin.readline() or sys.exit())


class Chat:
    """BrowserGym's own chat opens a second browser, to show messages to a person."""

    def __init__(self, **_: Any) -> None:
        self.messages: list[dict[str, str]] = []

    def add_message(self, role: str, msg: str) -> None:
        self.messages.append({"role": role, "message": msg})

    def close(self) -> None:
        pass


class Worker:
    def __init__(self, channel: Channel, benchmark: str, chromium: str | None) -> None:
        from browsergym.core import _get_global_playwright, env
        from browsergym.core.action import functions, highlevel

        self._benchmark = benchmark
        self._package = importlib.import_module(f"browsergym.{benchmark}")
        self._actions = highlevel.HighLevelActionSet(
            "custom", [getattr(functions, name) for name in ACTIONS[benchmark]], multiaction=False, strict=True
        )
        env.Chat = Chat

        # BrowserGym gives no way to add to Chromium's arguments.
        browsers = _get_global_playwright().chromium
        launch, more = browsers.launch, [NO_NETWORK] if benchmark == "miniwob" else []
        browsers.launch = lambda args=(), **rest: launch(executable_path=chromium, args=[*args, *more], **rest)
        self._launch = browsers.launch

        self._sites: list[str] = []
        self._folder = ""  # of MiniWoB's pages: a path on this machine, kept from the backbone
        if benchmark == "miniwob":
            if (pages := importlib.util.find_spec("miniwob")) is None:
                raise ModuleNotFoundError(name="miniwob")
            self._folder = Path(str(pages.origin)).with_name("html").as_uri()
            os.environ["MINIWOB_URL"] = f"{self._folder}/miniwob/"
        else:
            self._instance = importlib.import_module("browsergym.webarena.instance").WebArenaInstance()
            self._sites = [*self._instance.urls.values(), self._instance.home_url]

            # WebArena's grader would call OpenAI by itself, outside the cache and the budget.
            def ask_the_judge(messages: list[Any], **_: Any) -> str:
                channel.send(ask=messages)
                return channel.receive()["answer"]

            grader: Any = importlib.import_module("webarena.evaluation_harness.helper_functions")
            grader.generate_from_openai_chat_completion = ask_the_judge

    def describe(self) -> dict[str, Any]:
        """The tasks and actions. Also shows, before anything is spent, that the browser starts."""
        self._launch().close()
        if self._benchmark == "miniwob":
            tasks = [{"name": task.subdomain} for task in self._package.ALL_MINIWOB_TASKS]
        else:
            listed = json.loads(importlib.resources.files("webarena").joinpath("test.raw.json").read_bytes())
            tasks = [
                {
                    "name": str(task["task_id"]),
                    "goal": task["intent"],
                    "template": str(task["intent_template_id"]),
                    "changes_sites": "program_html" in task["eval"]["eval_types"],
                }
                for task in listed
            ]
        actions = {name: each.examples for name, each in self._actions.action_set.items()}
        return {"tasks": tasks, "actions": actions, "sites": self._sites}

    def reset_sites(self) -> dict[str, Any]:
        self._instance.full_reset(skip_if_not_set=False)
        return {}

    def start(self, name: str, seed: int) -> dict[str, Any]:
        import gymnasium

        key = f"browsergym/{self._benchmark}.{name}"
        self._env = gymnasium.make(key, action_mapping=self._actions.to_python_code, disable_env_checker=True)
        return self._seen(self._env.reset(seed=seed)[0], 0, False)

    def act(self, action: str) -> dict[str, Any]:
        return self._seen(*self._env.step(action)[:3])

    def answer(self, text: str) -> dict[str, Any]:
        env = self._env.unwrapped
        env.chat.add_message("assistant", text)
        return self._seen(*env.post_step({})[:3])

    def _seen(self, observation: dict[str, Any], reward: float, done: bool) -> dict[str, Any]:
        from browsergym.utils.obs import IGNORED_AXTREE_ROLES, flatten_axtree_to_str

        # Newer Chromiums repeat each text as inline boxes.
        tree = flatten_axtree_to_str(
            observation["axtree_object"], ignored_roles=[*IGNORED_AXTREE_ROLES, "InlineTextBox"]
        )
        return {
            "goal": observation["goal"],
            "tabs": observation["open_pages_urls"],
            "active": int(observation["active_page_index"][0]),
            "tree": tree.replace(self._folder, ""),
            "error": observation["last_action_error"],
            "reward": float(reward),
            "done": bool(done),
        }


def main() -> None:
    channel = Channel()
    try:
        worker = Worker(channel, **json.loads(sys.argv[1]))
        while True:
            request = channel.receive()
            channel.send(result=getattr(worker, request.pop("do"))(**request))
    except ModuleNotFoundError as error:
        channel.send(missing=error.name)
    except Exception as error:
        channel.send(failure=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
