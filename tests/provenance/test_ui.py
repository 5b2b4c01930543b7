"""The real Dagster web server, in a real browser."""

import re
import signal
import socket
import subprocess
import time

from browser import browser  # noqa: F401
from lab import CAUSAL

PATIENCE = 180  # seconds


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_command_line_run_is_shown_and_executed_again_from_the_cache(copy, browser):  # noqa: F811
    port, page = free_port(), browser.new_page(viewport={"width": 1500, "height": 900})
    page.set_default_timeout(PATIENCE * 1000)
    run_id, trials = copy.rows("select run_id, trials_computed from runs", "colleague")[0]
    with (log := copy.folder / "ui.log").open("w") as file:
        server = subprocess.Popen([CAUSAL, "ui", "--port", str(port)], cwd=copy.folder, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while f"http://127.0.0.1:{port}" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        page.goto(f"http://127.0.0.1:{port}/assets/findings?view=partitions&partition=colleague")
        page.get_by_text("layer_ace").first.wait_for()
        page.get_by_role("link", name=run_id[:8]).first.click()
        page.get_by_role("button", name=re.compile("Re-execute all")).click()
        page.wait_for_url(lambda url: "/runs/" in url and run_id not in url)
        page.get_by_text("Re-executions (1)").wait_for()
        deadline = time.monotonic() + PATIENCE
        while len(copy.rows("from runs where finished_at is not null", "colleague")) < 2:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(1)
    finally:
        page.close()
        server.send_signal(signal.SIGINT)
        server.wait(PATIENCE)
    runs = copy.rows("select status, trials_computed, trials_reused from runs order by started_at", "colleague")
    assert runs == [("succeeded", trials, 0), ("succeeded", 0, trials)]
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_port_in_use_is_refused(copy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        printed = copy.causal("ui", "--port", taken.getsockname()[1])
    assert printed.status == 1 and "Choose another with --port" in printed.err
