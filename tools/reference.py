"""Print docs/reference.md, from the commands themselves."""

import inspect
from typing import Any, Literal, get_args, get_origin

import typer

from mvatools.cli.app import build
from mvatools.cli.registry import COMMANDS, SHARED_PANEL


def choices(hint: Any) -> list[Any]:
    return (
        list(get_args(hint))
        if get_origin(hint) is Literal
        else [each for part in get_args(hint) for each in choices(part)]
    )


def row(parameter: Any, hint: Any) -> str:
    is_option = parameter.param_type_name == "option"
    value = parameter.metavar or "|".join(map(str, choices(hint))) or "N"
    name = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value}") if is_option else value
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = (
        "required" if parameter.required else "" if default is None or default is False else f"`{default}`"
    )
    return (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}`", parameter.help, default)) + " |"
    )


def table(rows: list[str]) -> list[str]:
    return ["| Argument | Meaning | Default |", "|---|---|---|", *rows, ""] if rows else []


def reference() -> str:
    root: Any = typer.main.get_command(build())
    lines, shared, family = [], {}, None
    for command in COMMANDS:
        node = root
        for word in command.name.split():
            node = node.commands[word]
        if command.family != family:
            family = command.family
            lines += [f"## {family}", ""]
        hints = {each.name: each.annotation for each in command.parameters}
        rows = {each.name: row(each, hints[each.name]) for each in node.params}
        shared |= {
            each.name: rows.pop(each.name) for each in node.params if each.rich_help_panel == SHARED_PANEL
        }
        lines += [f"### mva {command.name}", "", inspect.cleandoc(node.help), ""]
        lines += ["```sh", command.example, "```", "", *table(list(rows.values()))]
    opening = ["# Command reference", "", "`make docs` writes this page from the commands.", ""]
    sharing = ["## Shared options", "", "Each command takes those that mean something to it.", ""]
    return "\n".join([*opening, *sharing, *table(list(shared.values())), *lines])


if __name__ == "__main__":
    print(reference(), end="")
