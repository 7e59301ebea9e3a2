"""Every command that writes loses no file of the user's, and sends no path or option."""

import json
import shutil
from pathlib import Path

import pytest

from returnci.config import asking, checking, fitting
from returnci.core import stored
from returnci.sweep import pools

TABLE = "state,action,next_state,probability,reward\na,safe,a,1,1\na,bet,a,0.5,9\na,bet,a,0.5,-5\n"
CONFIG = """model: {kind: table, path: m.csv}
policy: uniform
gamma: 0.5
horizon: 2
methods: [freedman]
simulation: {trajectories: 5}
fit: {losses: mle, ranks: 1, seeds: 1}
sweep: {delta: [0.1]}
"""
# Each command's further arguments, its default folder, and a table that it writes.
COMMANDS = {
    "run": ((), "outputs/c", "returns.csv"),
    "optimize": ((), "outputs/c-optimized", "policy.csv"),
    "fit": ((), "outputs/c-fit", "fits.csv"),
    "monitor": (("log.csv",), "outputs/c-monitor", "band.csv"),
    "sweep": ((), "outputs/c-sweep", "sweep.csv"),
}
every_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.fixture(autouse=True)
def inputs(cli, in_a_thread):
    for folder in (Path(), Path("other")):
        folder.mkdir(exist_ok=True)
        (folder / "c.yaml").write_text(CONFIG)
        (folder / "m.csv").write_text(TABLE)
    Path("log.csv").write_text("state,action,reward,next_state\na,safe,1,a\n")


def call(command, *more, config="c.yaml"):
    return command, config, *COMMANDS[command][0], "--no-plots", *more


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli, monkeypatch):
    """The message of a command that must do no work and change no file."""

    def message(*arguments):
        before = contents()
        with monkeypatch.context() as patch:
            for work in ("run", "optimize_model"):
                patch.setattr(asking, work, None)
            patch.setattr(fitting, "fit_models", None)
            patch.setattr(checking, "monitor_run", None)
            patch.setattr(pools, "run_jobs", None)
            said = cli.error(*arguments)
        assert contents() == before
        return said

    return message


@every_command
def test_an_edited_file_is_kept(cli, refused, command):
    _, out, name = COMMANDS[command]
    cli(*call(command))
    Path(out, name).write_text(Path(out, name).read_text() + "checked by hand\n")
    assert f"its {name} was edited" in refused(*call(command, "--set", "gamma=0.25"))
    Path(out, name).rename(Path(out, "mine.csv"))
    cli(*call(command, "--set", "gamma=0.25"))
    assert Path(out, "mine.csv").read_text().endswith("checked by hand\n")


@every_command
def test_an_input_is_kept(cli, refused, command):
    _, out, name = COMMANDS[command]
    cli(*call(command))
    Path("link.csv").symlink_to(Path(out, name))
    for path in (f"{out}/{name}", "link.csv"):
        said = refused(*call(command, "--set", f"policy={{kind: table, path: {path}}}"))
        assert f"its {name} is an input" in said


def test_the_returns_of_a_run_are_not_replaced_by_a_run_on_them(cli, refused):
    cli(*call("run"))
    assert "is an input" in refused("run", "outputs/c/returns.csv", "--out", "outputs/c")


@pytest.mark.parametrize("command", ["run", "optimize", "fit"])
def test_a_folders_config_repeats_its_run_in_place_but_is_never_changed(cli, refused, command):
    config = Path(COMMANDS[command][1], "config.yaml")
    cli(*call(command))
    before = config.read_bytes()
    cli(*call(command, config=config))
    assert config.read_bytes() == before
    assert "is an input" in refused(*call(command, "--set", "gamma=0.25", config=config))
    cli(*call(command))


@pytest.mark.parametrize("command", ["optimize", "fit", "monitor"])
def test_a_runs_config_is_an_input_to_any_other_command(cli, refused, command):
    cli(*call("run"))
    said = refused(*call(command, "--out", "outputs/c", config="outputs/c/config.yaml"))
    assert "its config.yaml is an input" in said


@every_command
def test_a_default_folder_is_replaced_only_by_a_run_of_the_same_source(cli, refused, command):
    cli(*call(command))
    assert "holds the results of" in refused(*call(command, config="other/c.yaml"))
    cli(*call(command, config=Path("c.yaml").resolve()))
    cli(*call(command, "--out", COMMANDS[command][1], config="other/c.yaml"))


def test_data_files_of_one_name_do_not_share_a_folder(cli, refused):
    for folder in (".", "other"):
        Path(folder, "eval.csv").write_text("return\n" + "3\n" * 40)
    cli("run", "eval.csv", "--no-plots")
    assert "--out" in refused("run", "other/eval.csv", "--no-plots")


def test_a_project_may_move_with_its_outputs(cli, monkeypatch, tmp_path_factory):
    cli(*call("run"))
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    cli(*call("run", "--set", "gamma=0.25"))
    assert json.loads(Path("outputs/c/report.json").read_text())["config"]["gamma"] == 0.25


@every_command
def test_a_folder_of_a_later_format_is_refused(cli, refused, command):
    cli(*call(command))
    (marker,) = Path(COMMANDS[command][1]).glob(".returnci*")
    marker.write_text(marker.read_text().replace("format 2", "format 3"))
    assert "format version 3, and this returnci reads up to 2" in refused(*call(command))


def test_init_replaces_nothing(cli, refused):
    Path("returns.csv").write_text("mine")
    assert "returns.csv exists" in refused("init", "returns")


@pytest.mark.parametrize("where", [".", "other"])
@every_command
def test_no_json_shows_a_path_of_this_machine(cli, monkeypatch, tmp_path, command, where):
    shutil.copy("log.csv", "other")
    monkeypatch.chdir(where)
    printed = cli(*call(command, "--json", config=tmp_path / "c.yaml")).stdout
    written = [path.read_text() for path in Path("outputs").glob("*/*.json")]
    assert written and tmp_path.name not in "".join([printed, *written])


def test_the_errors_of_a_sweep_show_no_path(cli, tmp_path):
    Path("bad.csv").write_text(TABLE.replace("0.5,9", "x,9"))
    grid = f"sweep.model.path=[m.csv, {tmp_path / 'bad.csv'}, {tmp_path / 'absent.csv'}]"
    printed = cli(*call("sweep", "--json", "--set", grid, config=tmp_path / "c.yaml"), code=2)
    errors = [point.get("error", "") for point in json.loads(printed.stdout)["points"]]
    assert "bad.csv, line 3" in errors[1] and "absent.csv" in errors[2]
    assert tmp_path.name not in printed.stdout + Path("outputs/c-sweep/sweep.csv").read_text()


def test_the_errors_of_a_sweep_show_no_secret(cli):
    pytest.importorskip("gymnasium")
    model = "model={kind: gymnasium, id: FrozenLake-v1, options: {token: s3cret, f: /srv/a/b.bin}}"
    error = cli.json(*call("sweep", "--set", model), code=2)["points"][0]["error"]
    assert "'token': '(hidden)', 'f': 'b.bin'" in error


@pytest.mark.parametrize("command", ["run", "optimize"])
def test_the_page_shows_no_path_and_no_text_of_an_option(cli, monkeypatch, tmp_path, command):
    gymnasium = pytest.importorskip("gymnasium")
    from gymnasium.envs.toy_text import FrozenLakeEnv
    from matplotlib.figure import Figure

    spec = gymnasium.envs.registration.EnvSpec("Lake-v0", lambda **_: FrozenLakeEnv(desc=["SG"]))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
    options = {"api_key": "s3cret", "login": {"as": ["hunter2"]}, "data": str(tmp_path / "d.bin")}
    options |= {"args": f"--data={tmp_path}", "db": "pg://me:s3cret@db", "by": {f"{tmp_path}/a": 1}}
    model = {"kind": "gymnasium", "id": spec.id, "options": options | {"size": 77}}
    Path("final.csv").write_text("state,reward\n0,1\n")
    more = ("--set", f"model={json.dumps(model)}", "--set", "final_reward=final.csv")
    printed = cli(command, "c.yaml", *more, "--json").stdout
    page = Path(COMMANDS[command][1], "report.html").read_text()
    assert "final.csv" in page and "size: 77" in page
    assert not any(each in page for each in ("s3cret", "hunter2", "d.bin", tmp_path.name))
    assert "s3cret" not in printed and tmp_path.name not in printed
    assert "s3cret" in Path(COMMANDS[command][1], "config.yaml").read_text()


def test_a_swept_option_under_a_secret_name_is_hidden_however_its_key_is_dotted():
    grid = {"model.options.auth.user": ["me"], "model.options.map": ["8x8"]}
    assert list(stored.without_options(grid, every=False).values()) == [["(hidden)"], ["8x8"]]


def test_a_file_outside_the_working_folder_never_takes_the_name_of_another(monkeypatch, tmp_path):
    monkeypatch.chdir("other")
    paths = [tmp_path / "other/m.csv", tmp_path / "m.csv", tmp_path / "log.csv"]
    said = [*map(str, paths), f"{tmp_path / 'other/env.py'}, line 3"]
    short = ["m.csv", ".../m.csv", "log.csv", "env.py, line 3"]
    assert stored.shortened(said, stored.short_names(paths)) == short
