"""What an editor shows for each public name: the test asks Pyright's language server, which runs no code."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import cubejit as cj

LAZY = ("ops", "torch")  # `from cubejit import *` leaves these out


def public_names(owner=cj, path="cj"):
    """The dotted name and the value of each export, and of each method and property of the classes."""
    if inspect.ismodule(owner):
        names = [*owner.__all__, *(LAZY if owner is cj else ())]
        members = {name: getattr(owner, name) for name in names}
    else:
        members = {
            name: member
            for name, member in inspect.getmembers_static(owner, lambda member: hasattr(member, "__get__"))
            if not (name.startswith("_") or hasattr(Exception, name) or inspect.ismemberdescriptor(member))
        }
    for name, value in members.items():
        yield f"{path}.{name}", value
        if inspect.ismodule(value) or (inspect.isclass(value) and inspect.ismodule(owner)):
            yield from public_names(value, f"{path}.{name}")


def hovers(names, folder):
    """The signature and the text that appear over each name."""
    command = [sys.executable, "-m", "pyright.langserver", "--stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(method, params, **more):
            body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
            server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            server.stdin.flush()

        def ask(method, params):
            send(method, params, id="asked")
            while True:
                length = int(server.stdout.readline().split()[1])
                server.stdout.readline()
                if (message := json.loads(server.stdout.read(length))).get("id") == "asked":
                    return message["result"]

        paths = {
            "pythonPath": sys.executable,
            "analysis": {"extraPaths": [str(Path(cj.__file__).parents[1])]},
        }
        file = {"uri": (folder / "names.py").as_uri()}
        text = "\n".join(["import cubejit as cj", *names])
        ask("initialize", {"rootUri": folder.as_uri(), "capabilities": {}})
        send("initialized", {})
        send("workspace/didChangeConfiguration", {"settings": {"python": paths}})
        send(
            "textDocument/didOpen",
            {"textDocument": file | {"languageId": "python", "version": 1, "text": text}},
        )
        for line, name in enumerate(names, 1):
            place = {"line": line, "character": len(name) - 1}
            shown = ask("textDocument/hover", {"textDocument": file, "position": place})
            yield (shown["contents"]["value"] if shown else "").partition("\n\n")[::2]
        send("exit", None)


def test_every_public_name_shows_its_signature_and_a_docstring(tmp_path):
    values = dict(public_names())
    assert {"cj.sin", "cj.ops.random.normal", "cj.torch.op", "cj.Graph.replay"} < values.keys()
    lacking = {}
    for (name, value), (signature, text) in zip(values.items(), hovers(values, tmp_path), strict=True):
        is_function = inspect.isfunction(value)
        if not text.strip() or "Unknown" in signature or (is_function and "def " not in signature):
            lacking[name] = signature
        assert inspect.getdoc(value) or not (is_function and text.strip()), f"help({name}) says nothing"
    assert lacking == {}
