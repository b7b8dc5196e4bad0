import pytest

from promptkit.evals.report import write_report

from evals.report.chromium import open_chromium


@pytest.fixture
def project(project):
    """With a variant for made-up runs to be of."""
    return project.write({"profiles/builder/llama.md": "---\nmodel_family: llama\n---\nHi.\n"})


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a project's page. Any error on it, or any request but its own, fails the test."""
    page = browser.new_page()
    complaints, requests = [], []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(folder, address=""):
        page.goto("about:blank")
        page.goto(f"{write_report(folder.path).as_uri()}#{address}")
        return page

    yield open_page
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.endswith("/evals/results/index.html")] == []
