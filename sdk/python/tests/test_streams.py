"""Streamed commands and ports."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from offshoot import CommandResult, ControllerError, OffshootError


def read_until(process, marker):
    text = ""
    for output in process:
        text += output.text
        if marker in text:
            return
    pytest.fail(f"{marker!r} is not in {text!r}")


def test_output_comes_while_it_runs_and_no_character_is_split(guest):
    script = r"printf 'a\303'; read line; printf '\251%s' $line; printf '\303' >&2; exit 4"
    with guest.start(["sh", "-c", script], stdin=True) as process:
        read_until(process, "a")
        process.write("b\n")

        assert process.wait() == CommandResult("éb", "\ufffd", 4)


def test_more_than_one_message_passes_both_ways(guest):
    data = os.urandom(3 << 20)

    with ThreadPoolExecutor() as pool, guest.start(["cat"], stdin=True) as cat:
        pool.submit(lambda: (cat.write(data), cat.close_stdin()))

        assert b"".join(output.data for output in cat) == data


def test_input_is_closed_unless_it_is_asked_for(guest):
    with guest.start(["cat"]) as cat:
        with pytest.raises(ValueError, match="stdin=True"):
            cat.write("lost")
        assert cat.wait().exit_code == 0


def test_a_terminal_is_resized_and_signalled(guest):
    script = "stty size; read line; stty size; exec sleep 600"
    with guest.start(["sh", "-c", script], pty=(80, 24)) as process:
        read_until(process, "24 80")
        process.resize(100, 30)
        process.write("\n")
        read_until(process, "30 100")
        process.signal(15)

        assert process.wait().exit_code == -15


def test_closing_kills_the_command(guest):
    with guest.start(["sleep", "infinity"]) as process:
        pass

    waited = guest.exec(["tail", "-s", "0.1", f"--pid={process.pid}", "-f", "/dev/null"], 600)
    assert waited.exit_code == 0


def test_a_command_that_cannot_start_says_why(guest):
    assert guest.start(["absent"]).wait().exit_code == 127
    with pytest.raises(ControllerError, match="args is empty") as refusal:
        guest.start([])
    assert refusal.value.status == 400


def test_a_stream_fails_when_its_sandbox_is_killed(sandbox):
    with sandbox.start(["sleep", "infinity"]) as process, pytest.raises(OffshootError):
        sandbox.kill()
        process.wait()


def test_a_tunnel_ends_each_direction_apart(guest, echo_port):
    with guest.ports.connect(echo_port) as tunnel:
        tunnel.write(b"")
        tunnel.write(b"hello ")
        tunnel.write_eof()

        assert b"".join(tunnel) == b"hello bye"
    with pytest.raises(ControllerError) as refusal:
        guest.ports.connect(9)
    assert refusal.value.status == 409


def test_a_forward_carries_connections_until_it_is_closed(guest, echo_port):
    with guest.ports.forward(echo_port) as forward:
        idle = socket.create_connection((forward.host, forward.port))
        idle.sendall(b"x")
        assert idle.recv(1) == b"x"
        with socket.create_connection((forward.host, forward.port)) as client:
            client.sendall(b"hello ")
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == b"hello bye"

    with idle:
        assert idle.recv(1) == b""
