"""make install, from an archive and a clone of the working tree, and what a user then does."""

import os
import re
import shlex
import shutil

import pytest

from onramp_lab import ROOT
from onramp_lab.system.process import run
from onramp_lab.system.server import Server

# Optimising is not what is tested here, and takes most of a build's time.
MAKE = ["make", "-j2", "NVCC=", "CFLAGS=-O0"]
CLEAN = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFLAGS"))}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, since an archive and a clone hold only what is committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listed = run(
        ["git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    )
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    # The user's own settings might ask for a signature, or run hooks.
    environment = CLEAN | {"GIT_CONFIG_GLOBAL": os.devnull}
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "--force", "."], ["commit", "--message=The working tree"]):
        run([*git, *arguments], env=environment)
    return folder


def from_archive(repository, folder):
    dist = ["make", "--no-print-directory", "-C", repository, "dist"]
    archive = repository / run(dist, env=CLEAN).strip()
    folder.mkdir()
    run(["tar", "--extract", "--strip-components=1", "--file", archive, "--directory", folder])


def from_clone(repository, folder):
    run(["git", "clone", "--quiet", "--depth=1", repository.as_uri(), folder])


@pytest.fixture(
    scope="module", params=[from_archive, pytest.param(from_clone, marks=pytest.mark.full)]
)
def prefix(request, repository, tmp_path_factory):
    """The sources are gone by the time that it is used."""
    scratch = tmp_path_factory.mktemp("install")
    request.param(repository, source := scratch / "source")
    folder = scratch / "a prefix"
    run([*MAKE, "-C", source, "install", f"PREFIX={folder}"], env=CLEAN)
    staged = [*MAKE, "-C", source, f"DESTDIR={scratch}/stage"]
    run([*staged, "install"], env=CLEAN)
    assert "libdir=/usr/local/lib\n" in next(scratch.glob("stage/usr/local/**/*.pc")).read_text()
    run([*staged, "uninstall"], env=CLEAN)
    assert all(path.is_dir() for path in scratch.glob("stage/**/*"))
    shutil.rmtree(source)
    return folder


def pkg_config(prefix, *options):
    environment = CLEAN | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(run(["pkg-config", *options, "onramp"], env=environment))


def test_the_program_serves(prefix):
    program = prefix / "bin/onramp"
    assert run([program, "--version"]).split() == ["onramp", *pkg_config(prefix, "--modversion")]
    with Server([program, "serve", "--listen", "127.0.0.1:0"], cwd="/") as server:
        assert run([program, "call", "--connect", server.address, "echo"], "hello") == "hello"
        assert len(server.greeting.splitlines()) <= 5
        assert server.stop()["results"] == 1


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_c_example_builds_with_pkg_config_and_serves(prefix, linking, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", *["--static"] * (linking == "static"))
    if linking == "static":
        flags[flags.index("-lonramp")] = "-l:libonramp.a"
    else:
        flags.append(f"-Wl,-rpath,{prefix}/lib")
    example = prefix / "share/doc/onramp/sum.c"
    run(["cc", "-Wall", "-Wextra", "-Werror", example, *flags, "-o", tmp_path / "sum"])
    assert ("libonramp" in run(["ldd", tmp_path / "sum"])) == (linking == "shared")
    with Server([tmp_path / "sum", "listen", "127.0.0.1:0"]) as server:
        call = [prefix / "bin/onramp", "call", "--connect", server.address, "sum"]
        assert run(call, "1 2 3 4") == "10\n"
        server.process.terminate()
        assert server.process.wait() == 0


@pytest.mark.parametrize(("library", "table"), [("libonramp.so", "-D"), ("libonramp.a", "-g")])
def test_a_library_exports_its_header_and_nothing_else(prefix, library, table):
    declared = re.findall(
        r"^(?!typedef)\w.*\b(onramp_\w+)\(", (prefix / "include/onramp.h").read_text(), re.M
    )
    listing = run(["nm", table, "--defined-only", prefix / "lib" / library])
    assert set(re.findall(r"^\w+ \w (\S+)$", listing, re.M)) == set(declared)


def test_the_manual_page_has_every_option(prefix):
    page = prefix / "share/man/man1/onramp.1"
    assert run(["sh", "-c", 'groff -man -ww -z "$0" 2>&1', page]) == ""
    text = run(["groff", "-man", "-Tascii", "-P-cbou", "-rLL=200n", page])
    for command in ("serve", "call", "bench", "doctor", "executor"):
        options = re.findall(r"^  (--\S+)", run([prefix / "bin/onramp", command, "--help"]), re.M)
        assert all(option in text for option in options)
        assert f"onramp {command}" in text
