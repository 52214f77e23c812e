from offshoot.integrations.crewai import sandbox_tools


def test_both_tools_work_in_the_sandbox_and_are_never_cached(sandbox):
    shell, python = sandbox_tools(sandbox)

    assert shell.run(command="uname -n | tee /name") == sandbox.id
    assert python.run(code="print(open('/name').read(), end='')") == sandbox.id
    assert not shell.cache_function({}, "") and not python.cache_function({}, "")
