"""Real browsers that reach no network. OVERLACE_LONG_TESTS=1 adds Firefox to Chromium."""

import os
import shutil
from functools import cache

import pytest
from playwright.sync_api import Error, sync_playwright

from tests.system import need

BROWSERS = ["chromium", "firefox-esr"][: 1 + (os.environ.get("OVERLACE_LONG_TESTS") == "1")]
QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update"]
QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.update.enabled": False,
}


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    need(path := shutil.which(request.param), request.param)
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM)
        else:
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=path, firefox_user_prefs=QUIET_FIREFOX
            )


@pytest.fixture
def chromium_only(browser):
    """For printing, touch and the system's theme, which Playwright cannot drive in Firefox."""
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be driven so")


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for a whole file, and the errors, dialogs and requests that it has met."""
    try:
        page, faults = browser.new_context(offline=True).new_page(), []
    except Error as error:
        if "unknown command" not in error.message:
            raise
        pytest.skip("this Playwright is too new for this Firefox: 1.62 drives Firefox 153")
    page.set_default_timeout(15_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    return page, faults


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """Each result's page is written once."""

    @cache
    def save(result):
        result.page().save(path := tmp_path_factory.mktemp("page") / "report.html")
        return path

    return save


@pytest.fixture
def opened(tab, report_of):
    """Opens a result's page afresh, and fails the test on any error, dialog or request."""
    page, faults = tab
    faults.clear()

    def open_page(result, width=1280, height=720):
        page.set_viewport_size({"width": width, "height": height})
        # To go to the same address would be a reload, which keeps what was typed and scrolled.
        if page.url == (address := report_of(result).as_uri()):
            page.goto("about:blank")
        page.goto(address)
        return page

    yield open_page
    assert faults == []
