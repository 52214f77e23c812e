import asyncio

from offshoot.integrations.langchain import sandbox_tools


def test_both_tools_work_in_the_sandbox(sandbox):
    shell, python = sandbox_tools(sandbox)

    assert shell.invoke({"command": "uname -n | tee /name"}) == sandbox.id
    assert (
        asyncio.run(python.ainvoke({"code": "print(open('/name').read())"})).strip() == sandbox.id
    )
