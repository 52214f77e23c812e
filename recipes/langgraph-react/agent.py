"""A ReAct agent that books a hotel. It runs inside the sandbox, and all its state is in memory."""

from __future__ import annotations

import queue
import sqlite3
import threading
from concurrent.futures import Future
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import SecretStr

database = sqlite3.connect(":memory:", check_same_thread=False)
database.executescript("""
    create table hotels (name text, price integer, rating real, km_to_station real);
    insert into hotels values
        ('Alder', 60, 3.1, 4.0), ('Birch', 240, 4.9, 2.5), ('Cedar', 130, 3.8, 0.2);
    create table bookings (hotel text);
""")


@tool
def sql(statement: str) -> str:
    """Runs SQLite on hotels(name, price, rating, km_to_station) and bookings(hotel)."""
    try:
        return str(database.execute(statement).fetchall())
    except sqlite3.Error as error:
        return f"error: {error}"


class Run:
    """One run of the graph, in a thread. After its first tool call, it waits there for a hint."""

    def __init__(self, job: str, model: str, base_url: str, api_key: str) -> None:
        llm = ChatOpenAI(model=model, base_url=base_url, api_key=SecretStr(api_key))
        self._llm = llm.bind_tools([sql])
        self._hints: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._before_hint: Future[list[BaseMessage]] = Future()
        self._at_end: Future[list[BaseMessage]] = Future()

        graph = StateGraph(MessagesState)
        graph.add_node("think", self._think)
        graph.add_node("tools", ToolNode([sql]))
        graph.add_node("listen", self._listen)
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "listen")
        graph.add_edge("listen", "think")
        # It has no checkpointer. A fork takes the thread along, in the middle of `invoke`.
        self._graph = graph.compile()
        threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def steps_so_far(self) -> list[dict[str, Any]]:
        """Waits until the agent listens for its hint."""
        return [_step(message) for message in self._before_hint.result()]

    def finish(self, hint: str) -> list[dict[str, Any]]:
        """Gives the hint, and waits for the end."""
        self._hints.put(hint)
        return [_step(message) for message in self._at_end.result()]

    def _think(self, state: MessagesState) -> MessagesState:
        return {"messages": [self._llm.invoke(state["messages"])]}

    def _listen(self, state: MessagesState) -> MessagesState:
        if self._before_hint.done():
            return {"messages": []}
        self._before_hint.set_result(list(state["messages"]))
        return {"messages": [HumanMessage(self._hints.get())]}

    def _run(self, job: str) -> None:
        try:
            self._at_end.set_result(
                self._graph.invoke({"messages": [HumanMessage(job)]})["messages"]
            )
            failure: Exception = RuntimeError("the model answered without using its tool")
        except Exception as error:
            failure = error
        for waiting in (self._before_hint, self._at_end):
            if not waiting.done():
                waiting.set_exception(failure)


def _step(message: BaseMessage) -> dict[str, Any]:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    text = " ".join([message.text, *(f"{call['name']}({call['args']})" for call in calls)])
    return {"id": message.id, "from": message.type, "text": text.strip()}
