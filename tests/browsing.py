"""Launch Chromium and a JupyterLab server that contact only each other."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support import SAMPLES, build_child_environment

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}
TIMEOUT_MS = 90_000


@contextmanager
def launch_chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = driver.chromium.launch(
            executable_path=executable, args=[*offline_flags, "--enable-unsafe-swiftshader"]
        )
        yield browser
        browser.close()


def open_monitored_page(browser, base_url, **options):
    """Return a `page`, its `errors`, and the `blocked_urls` that it requested outside `base_url`."""
    page = browser.new_context(**{"viewport": LAPTOP_VIEWPORT, **options}).new_page()
    page.set_default_timeout(TIMEOUT_MS)
    monitor = SimpleNamespace(page=page, errors=[], blocked_urls=[])
    page.on("pageerror", lambda error: monitor.errors.append(str(error)))
    page.on(
        "console", lambda message: monitor.errors.append(message.text) if message.type == "error" else None
    )
    page.context.route(
        lambda url: not url.startswith((base_url, "data:", "blob:")),
        lambda route: (monitor.blocked_urls.append(route.request.url), route.abort()),
    )
    return monitor


@contextmanager
def start_jupyterlab(directory):
    """Yield a loopback server with all its files in `directory`, and news, updates and extensions off."""
    pytest.importorskip("jupyterlab", reason="needs jupyterlab")
    (directory / "sample_data").symlink_to(SAMPLES)
    for plugin, values in {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "apputils-extension/themes": {"adaptive-theme": True},
        "extensionmanager-extension/plugin": {"enabled": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }.items():
        settings_file = directory / ".settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        settings_file.parent.mkdir(parents=True, exist_ok=True)
        settings_file.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    prefixes = ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME", "JUPYTERLAB_WORKSPACES")
    variables = {f"{prefix}_DIR": str(directory / f".{prefix.lower()}") for prefix in prefixes}
    variables |= {
        "JUPYTERLAB_SETTINGS_DIR": str(directory / ".settings"),
        "IPYTHONDIR": str(directory / ".ipython"),
    }
    flags = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.terminals_enabled=False",
    ]
    environment = build_child_environment(JUPYTER_TOKEN=token, **variables)
    log_file = directory / ".log"
    with log_file.open("w") as output:
        command = [sys.executable, "-m", "jupyterlab", *flags]
        server = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while "is running at" not in log_file.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log_file.read_text()
            time.sleep(0.1)
        (server_info_file,) = (directory / ".jupyter_runtime").glob("jpserver-*.json")
        port = json.loads(server_info_file.read_text())["port"]
        yield SimpleNamespace(base_url=f"http://127.0.0.1:{port}/", token=token, directory=directory)
    finally:
        server.terminate()
        server.wait(60)


def run_notebook(browser, lab, cells, hash_seed=0, **options):
    """Open a new notebook with `cells` in JupyterLab, and run them in a kernel with that PYTHONHASHSEED."""
    name = f"test-{os.urandom(4).hex()}"
    kernel_spec = {"display_name": "Python 3", "language": "python"}
    kernel_file = lab.directory / ".jupyter_data" / "kernels" / name / "kernel.json"
    kernel_file.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel_file.write_text(
        json.dumps(kernel_spec | {"argv": command, "env": {"PYTHONHASHSEED": str(hash_seed)}})
    )
    cell_template = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "cells": [cell_template | {"source": source} for source in cells],
        "metadata": {"kernelspec": kernel_spec | {"name": name}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    (lab.directory / f"{name}.ipynb").write_text(json.dumps(notebook))
    monitor = open_monitored_page(browser, lab.base_url, **options)
    monitor.page.goto(f"{lab.base_url}lab/workspaces/{name}/tree/{name}.ipynb?token={lab.token}")
    monitor.page.wait_for_function(
        "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    monitor.page.evaluate("() => jupyterapp.commands.execute('notebook:run-all-cells')")
    return monitor
