"""A hotel with τ-bench's interface, as far as the adapter uses it."""

import sys
from types import SimpleNamespace

from pydantic import BaseModel


class Action(BaseModel):
    name: str
    kwargs: dict


class Task(BaseModel):
    user_id: str
    actions: list[Action]
    instruction: str
    outputs: list[str]


def booking(guest, rooms, words="SECRET: you want"):
    actions = [Action(name="book", kwargs={"guest": guest, "rooms": rooms})]
    return Task(user_id=guest, actions=actions, instruction=f"{words} {guest} {rooms[0]}", outputs=[])


TASKS = {
    "test": [booking(f"guest{n}", [n, n + 1]) for n in range(10)],
    "train": [booking("guest0", [n]) for n in range(20, 30)] + [booking("guest3", [4, 3], "Ask for")],
    "dev": [booking("guest1", [n]) for n in range(30, 32)],
}
TASKS["test"][3].actions.insert(0, Action(name="get_guest", kwargs={}))


class Hotel:
    wiki = "Book what the guest asks for."
    tools_map = dict.fromkeys(["book", "get_guest", "think", "transfer_to_human_agents"])
    tools_info = [{"type": "function", "function": {"name": name}} for name in tools_map]

    def __init__(self, domain, strategy, model, split, task_index):
        self.tasks = TASKS[split]
        self.data = {"users": [f"guest{n}" for n in range(10)], "booked": []}

    def step(self, action):
        observation = self.user.step(action.kwargs["content"]) if action.name == "respond" else "Done."
        if action.name == "book":
            self.data["booked"].append(action.kwargs)
        if action.name == "get_guest":
            raise KeyError("the guest list is lost")
        done = "###STOP###" in observation or action.name == "transfer_to_human_agents"
        # Like the real reward, this one uses up the task's actions.
        reward = done and self.data["booked"] == [self.task.actions.pop().kwargs]
        return SimpleNamespace(observation=observation, reward=float(reward), done=done)


class LLMUserSimulationEnv:
    def __init__(self, model, provider):
        self.reset("")

    def reset(self, instruction):
        self.messages = [{"role": "system", "content": instruction}, {"role": "user", "content": "Front desk."}]
        return self.generate_next_message(self.messages)

    def generate_next_message(self, messages):
        raise AssertionError("the package's own model call was made")


def install(monkeypatch):
    modules = {
        "tau_bench": SimpleNamespace(),
        "tau_bench.envs": SimpleNamespace(get_env=Hotel),
        "tau_bench.envs.user": SimpleNamespace(LLMUserSimulationEnv=LLMUserSimulationEnv),
        "tau_bench.types": SimpleNamespace(Action=Action, Task=Task),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
