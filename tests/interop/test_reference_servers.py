"""The reference servers over stdio, from both official clients, under the manual's recipe for confining a path."""

import re
import subprocess

import pytest
from mcp import MCPError, types

from conftest import HERE, connect, gateway

MANUAL = (HERE / "../../docs/policies.md").read_text()
RECIPE = re.search(r"## Confining a path.*?```cedar\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The URL, a key, and a folder that the server may read all of, while policy allows only `public` in it."""
    folder, files = tmp_path_factory.mktemp("gateway"), tmp_path_factory.mktemp("files")
    for name in ["public/notes.txt", "public-not/notes.txt", "secret.txt"]:
        (files / name).parent.mkdir(exist_ok=True)
        (files / name).write_text("open words" if name == "public/notes.txt" else "hidden words")
    servers = {
        "files": {"command": "mcp-server-filesystem", "args": [str(files)]},
        "everything": {"command": "mcp-server-everything", "args": ["stdio"], "env": {"GREETING": "hello"}},
    }
    with gateway(folder, servers, {"policies/paths.cedar": RECIPE.replace("/srv", str(files))}) as (url, key):
        yield f"{url}/v1/mcp", key, str(files)


async def text_of(client, tool, arguments):
    """A refusal is an error in one dialect and a result in the other."""
    try:
        return (await client.call_tool(tool, arguments)).content[0].text
    except MCPError as error:
        return str(error)


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_python_client_is_confined(served, mode):
    url, key, files = served

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri="file:///")])

    async with connect(url, key, mode=mode, list_roots_callback=roots) as client:
        assert (
            await text_of(client, "files.read_text_file", {"path": f"{files}/public/notes.txt"})
            == "open words"
        )
        escapes = [
            "secret.txt",
            "public/../secret.txt",
            "public/a/../../secret.txt",
            "public/..",
            "public-not/notes.txt",
        ]
        calls = [("files.read_text_file", {"path": f"{files}/{path}"}) for path in escapes] + [
            ("files.read_text_file", {"path": "secret.txt"}),
            ("files.read_multiple_files", {"paths": [f"{files}/secret.txt"]}),
            ("files.read_multiple_files", {"paths": [f"{files}/secret.txt"], "path": f"{files}/public/a"}),
            (
                "files.move_file",
                {"source": f"{files}/secret.txt", "destination": f"{files}/public/moved.txt"},
            ),
        ]
        for tool, arguments in calls:
            assert re.search(
                "Policy does not allow|Invalid arguments", await text_of(client, tool, arguments)
            )


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_python_client_uses_everything(served, mode):
    url, key, _ = served
    steps = []

    async def progress(done, *_):
        steps.append(done)

    async def sample(*_):
        return types.CreateMessageResult(
            role="assistant", model="m", content=types.TextContent(text="sampled words")
        )

    async with connect(url, key, mode=mode, sampling_callback=sample) as client:
        assert client.protocol_version == ("2026-07-28" if mode == "auto" else "2025-11-25")
        assert "5" in await text_of(client, "everything.get-sum", {"a": 2, "b": 3})
        environment = await text_of(client, "everything.get-env", {})
        assert "GREETING" in environment and "GATEWRIGHT" not in environment
        await client.call_tool(
            "everything.trigger-long-running-operation",
            {"duration": 0.2, "steps": 2},
            progress_callback=progress,
        )
        assert steps == [1, 2]
        assert "sampled words" in await text_of(
            client, "everything.trigger-sampling-request", {"prompt": "p"}
        )
        prompt = (await client.list_prompts()).prompts[0]
        assert prompt.name.startswith("everything.") and (await client.get_prompt(prompt.name)).messages
        resource = (await client.list_resources()).resources[0]
        assert (await client.read_resource(resource.uri)).contents[0].text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_typescript_client(served, mode):
    subprocess.run(["node", HERE / "servers.ts", mode, *served], check=True, timeout=60)
