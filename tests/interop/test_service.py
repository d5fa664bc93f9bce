"""The layout of the systemd service: the files are root's, and the gateway and its store another user's."""

import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from conftest import GATEWRIGHT, wait_until

AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
USER = 65534
AS_USER = f"setpriv --reuid={USER} --regid={USER} --clear-groups"


class Service:
    def __init__(self, folder, log):
        self.folder, self.log = folder, log

    def shell(self, script):
        return [*AS_ROOT, "sh", "-ec", f"cd {self.folder}; umask 022; {script}"]

    def root(self, script, status=0):
        done = subprocess.run(self.shell(script), check=False, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def user(self, command, status=0):
        return self.root(f"{AS_USER} {command}", status)

    def not_the_users(self, folder=".gatewright"):
        return self.root(f"find {folder} ! -uid {USER}").split()

    def wait_for_starts(self, count):
        wait_until(lambda: self.log.read_text().count("listening on") == count)

    @contextlib.contextmanager
    def running(self):
        script = f"echo $$ > pid; umask 077; exec {AS_USER} ./gatewright serve --listen 127.0.0.1:0"
        with self.log.open("w") as output:
            process = subprocess.Popen(self.shell(script), stdout=output, stderr=output)
        try:
            self.wait_for_starts(1)
            yield
        finally:
            print(self.log.read_text())
            self.root("kill $(cat pid)")
            process.wait(60)


@pytest.fixture
def service(tmp_path):
    # Not under `tmp_path`, which no other user may enter.
    folder = Path(subprocess.check_output([*AS_ROOT, "mktemp", "-d"], text=True).strip())
    service = Service(folder, tmp_path / "log")
    try:
        service.root(f"chmod 755 .; install {shlex.quote(GATEWRIGHT)} gatewright; ./gatewright init")
        service.root(f"install -d -m 700 -o {USER} -g {USER} .gatewright own")
        yield service
    finally:
        subprocess.run([*AS_ROOT, "rm", "-r", folder], check=True)


def test_root_backs_up_and_restores_a_running_service(service):
    with service.running():
        service.root("./gatewright key new kept; ./gatewright key new also")
        service.user("./gatewright audit archive --before 0s")
        service.root("mkdir -m 700 vault; ./gatewright backup vault/b; ./gatewright key new later")
        assert service.root("find vault ! -uid 0") == ""
        service.root("rm -r .gatewright/archive; ./gatewright restore vault/b")
        service.wait_for_starts(2)
        assert service.not_the_users() == []
        rows = service.user("./gatewright audit export")
        assert "gave kept" in rows and "gave later" not in rows
        service.user("./gatewright audit verify")


def test_restored_archives_outside_the_state_folder_are_the_users_too(service):
    service.root("printf '[audit]\\narchive_dir = \"own/old/rows\"' > gatewright.toml; touch own/other")
    service.root("./gatewright key new a; ./gatewright key new b")
    service.user("./gatewright audit archive --before 0s")
    service.root("./gatewright backup b; rm -r own/old; ./gatewright restore b")
    assert service.root("ls own/old/rows") != ""
    assert service.not_the_users("own") == ["own/other"]
    service.user("./gatewright audit verify")


def test_what_root_makes_while_the_service_is_stopped_is_the_services(service):
    for command in ["check", "key new a", "pin --yes", "backup b", "restore b", "audit key --rotate"]:
        service.root(f"umask 077; ./gatewright {command}")
        assert service.not_the_users() == [], command
    assert "runuser -u" in service.root("./gatewright audit archive --before 0s", 2)
    service.root("test ! -e .gatewright/archive")
    with service.running():
        service.user("./gatewright audit verify")


def test_what_a_link_in_the_state_folder_leads_to_stays_roots(service):
    service.root("touch a; ln a .gatewright/hard; ln -s ../policies .gatewright/soft; ./gatewright check")
    assert service.root("find a policies ! -uid 0") == ""


def test_a_restore_that_cannot_be_finished_leaves_the_key_and_root_finishes_it(service):
    service.root("./gatewright key new a; ./gatewright backup b; cp -r b .gatewright/restored")
    service.root("chmod 755 .gatewright/restored")
    assert "restored: Permission denied" in service.user("./gatewright audit verify", 3)
    service.root("test -f .gatewright/master.key; ./gatewright check")
    service.user("./gatewright audit verify")


def test_written_files_stay_readable_through_a_group(service):
    service.root(f"chgrp -R {USER} policies mcps; chmod -R o= policies mcps")
    with service.running():
        for command in ["key new a", "enroll o::b --out b", "key revoke a", "pin --yes"]:
            service.root(f"umask 077; ./gatewright {command}")
            assert service.root(f"find policies mcps -type f ! '(' -uid 0 -gid {USER} -perm 640 ')'") == ""
    service.root("test -f mcps/tools.lock.json")


def test_the_roster_keeps_its_access_list(service):
    service.root(f"chmod 600 policies/roster.toml; setfacl -m u:{USER}:r policies/roster.toml")
    with service.running():
        service.root("./gatewright key new a")


def test_a_user_who_cannot_keep_the_rosters_owner_changes_nothing(service):
    service.root(f"chown {USER} policies")
    before = service.root("ls -A policies; cat policies/roster.toml")
    assert "would lose its owner" in service.user("./gatewright key new a", 2)
    assert service.root("ls -A policies; cat policies/roster.toml") == before
    service.root(f"chown {USER}:{USER} policies/roster.toml")
    service.user("./gatewright key new a")


def test_roots_pin_starts_stdio_servers_as_the_service(service):
    servers = {"mcpServers": {"s": {"command": "sh", "args": ["-c", "id -u >> own/users"]}}}
    with service.running():
        service.root(f"echo {shlex.quote(json.dumps(servers))} > mcps/servers.json")
        service.root("./gatewright pin --yes", 3)
    assert set(service.root("cat own/users").split()) == {str(USER)}


def test_a_denied_permission_is_named_with_its_path(service):
    with service.running():
        service.root("./gatewright backup roots")
        assert "cannot read roots/db/db: Permission denied" in service.user("./gatewright restore roots", 2)
        refusal = service.user("./gatewright backup mcps/b", 3)
        assert (refusal.count("Permission denied"), refusal.count("/mcps/")) == (1, 1)
        service.user("./gatewright backup own/b")
