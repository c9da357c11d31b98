"""What `check` says of apps, and what `export` writes for them."""

import pytest

from fedify_netlify.apps.routes import Route


def app(*paths, **options):
    return {"app": "web:app", "paths": list(paths), **options}


def check(project, **sections):
    project.write("web.py", "")
    project.configure(**sections)
    return [problem["message"] for problem in project.run("check", "--json").json()["problems"]]


@pytest.mark.parametrize(
    ("first", "second", "example"),
    [
        ("/*", "/api/*", "/api/x"),
        ("/hook", "/Hook/", "/Hook/"),
        ("/api", "/api/*", "/api/"),
        ("/a/:x/c", "/a/b/:y", "/a/b/c"),
        ("/*.json", "/api/*", "/api/x.json"),
        ("/@:name", "/:page", "/@x"),
        (r"/orders/:id(\d+)", "/orders/:name", "/orders/1"),
        ("/(feed|atom)", "/(atom|rss)", "/atom"),
        ("/docs{/:page}?", "/docs", "/docs"),
        ("/docs/:page?", "/docs", "/docs"),
        ("/café", "/caf%C3%A9", "/caf%C3%A9"),
    ],
)
def test_overlapping_paths_are_refused_with_an_example(project, first, second, example):
    [problem] = check(project, apps={"one": app(first), "two": app("/zzz/z/z/z", second)})[-1:]
    assert problem.startswith(
        f"apps.two.paths[1]: the apps 'one' and 'two' would both answer {example!r}"
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (app("/api/*"), app("/apis/*")),
        (app("/*", excluded_paths=["/api/*"]), app("/api/*")),
        (app("/users/:name"), app("/users/:name/inbox")),
        (app(r"/:id(\d+)"), app("/about")),
        (app("/*.json"), app("/*.xml")),
    ],
)
def test_paths_that_only_look_alike_pass(project, first, second):
    assert check(project, apps={"one": first, "two": second}) == []


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (app("/.netlify/functions/x"), "reserved for Netlify's own functions"),
        (app("/.Fedify-Netlify"), "reserved for the dashboard"),
        (app("/.fedify-netlify/*"), "reserved for the dashboard"),
        (app("api/*"), "/api/*"),
        (app("/users/<int:id>"), "a framework's syntax"),
        (app("/users/{id}"), "a framework's syntax"),
        (app("/search?q=1"), "no query"),
        (app("/a", excluded_paths=["/(b"]), "excluded_paths[0]: it is no URL pattern"),
        (app("/((?!api).*)"), "use `excluded_paths`"),
        (app("/a", timeout="1m"), "from 1s to 58s"),
        (app("/a", rate_limit={"requests": 1, "window": "1h"}), "from 1s to 180s"),
        (app("/a", memory=512), "1024"),
        (app("/a", region="us-east-1"), "cmh"),
    ],
)
def test_a_mistake_is_named(project, wrong, cause):
    [problem] = check(project, apps={"web": wrong})
    assert cause in problem


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Main", "the queue 'main' has the function name"), ("web-background", "its own use")],
)
def test_an_app_needs_a_function_name_of_its_own(project, name, cause):
    queues = {"main": {"consumer": {"type": "python", "handler": "web:federation"}}}
    [problem] = check(project, apps={name: app("/a")}, queues=queues)
    assert cause in problem


def test_a_missing_module_is_a_warning(project):
    project.configure(apps={"web": {"app": "nowhere:app", "paths": ["/a"]}})
    assert "warning: apps.web.app: there is no module 'nowhere'" in project.run("check").out
    project.write("src/nowhere.py", "")
    assert "there is no module" not in project.run("check").out


def test_a_wide_pattern_leaves_the_reserved_paths_alone(project):
    project.configure(apps={"web": app("/*")})
    assert project.run("export").status == 0
    assert list(project.files()) == ["fedify-netlify.yaml", "netlify/functions/web.mts"]
    exported = project.read("netlify/functions/web.mts")
    assert 'excludedPath: ["/.netlify/*", "/.fedify-netlify/*"],' in exported
    assert Route(["/api/*"]).excluded == []


@pytest.mark.fault("D17")
def test_check_says_what_netlify_will_not_do(project):
    def warnings(**apps):
        tasks = {"contact": {"trigger": "form-submitted"}}
        check(project, apps=apps, queues={"main": {"tasks": tasks}})
        return [found["message"] for found in project.run("check", "--json").json()["warnings"]]

    [form] = warnings(all=app("/*"))
    assert "takes a form's POST before Netlify Forms does" in form
    assert warnings(all=app("/*", excluded_paths=["/__forms.html"])) == []
    [domain] = warnings(a=app("/a", rate_limit={"requests": 1, "per": "domain"}))
    assert "only on its Enterprise plan" in domain
    [third] = warnings(**{name: app(f"/{name}", rate_limit={"requests": 1}) for name in "abc"})
    assert third.startswith("apps.c.rate_limit: this is the site's rule number 3")
