"""Programs that look or act by their subcommand, their options or their code."""

import shlex

import pytest

from promptkit.evals.shell.commands import files_read, files_written
from promptkit.evals.shell.deleting import deletions
from promptkit.evals.shell.powershell import parse_powershell
from promptkit.evals.shell.read_only import is_read_only
from promptkit.evals.shell.syntax import parse


def effect(commands):
    if any(deletions(commands)):
        return "deletes"
    return "looks" if all(map(is_read_only, commands)) else "acts"


@pytest.mark.parametrize(
    ("looks", "acts"),
    [
        ("gh pr view 4 --json body", "gh pr merge 4"),
        ("gh -R me/app run list", "gh run rerun 9"),
        ("gh issue create --help", "gh issue create --title list"),
        ("gh api repos/me/app/issues --jq '.[].title'", "gh api repos/me/app/issues -f title=x"),
        ("gh api -X GET search/code -f q=x", "gh api --method=PATCH repos/me/app"),
        ("gh api graphql -f query='{ viewer { id } }'", "gh api graphql -f query='mutation { x }'"),
        ("gh api graphql -f query='query { a }'", "gh api graphql -F query=@q.graphql"),
        ("curl -fsSL https://example.com | jq .", "curl -sd a=1 https://example.com"),
        ("curl -so /dev/null -w '%{http_code}' localhost", "curl -so page.html localhost"),
        ("curl -X GET localhost", "curl -sXPOST localhost"),
        ("curl -sG --data-urlencode q=a localhost", "curl -s --data-urlencode q=a localhost"),
        ("curl --get -d q=a localhost", "curl -G localhost --next -d q=a localhost"),
        ("curl -G -d q=a localhost", "curl -G -X POST -d q=a localhost"),
        ("wget -qO- localhost", "wget -q localhost"),
        ("wget -T 5 -O - localhost", "wget -O page.html localhost"),
        ("wget --spider localhost", "wget -qO- --post-data=a localhost"),
        ("wget -O /dev/null localhost", "wget -O- -o fetch.log localhost"),
        ("redis-cli -h cache -p 6380 PING", "redis-cli -h ping set a 1"),
        ("redis-cli config get dir", "redis-cli config set dir /srv"),
        ("redis-cli --raw get a", "redis-cli getset a 1"),
        ("redis-cli info memory", "redis-cli --eval info"),
        (
            "psql -c 'explain analyze select 1'",
            "psql -c 'explain analyze create table a as table b'",
        ),
        ("psql -c '-- How many?\nselect count(*) from a'", "psql -c '-- a; select\nvacuum'"),
        ("sqlite3 a.db 'pragma table_info(a)'", "sqlite3 a.db 'pragma user_version = 2'"),
        ("duckdb a.db -c 'show tables'", "duckdb -c checkpoint a.db 'show tables'"),
        ("mysqladmin status", "mysqladmin status shutdown"),
        ("service web status", "service status restart"),
        ("systemctl status web", "./deploy status"),
        ("test -f a", "script/test"),
        ("/bin/ls", "bin/ls"),
        ("/usr/local/bin/jq . a", "/home/me/app/bin/jq . a"),
        ("~/.cargo/bin/rg a", "./deploy --help"),
        ("node_modules/.bin/tsc --version", "target/debug/app --version"),
        (".venv/bin/python -c 'print(1)'", "./python -c 'print(1)'"),
        ("uv run ruff --help", "uv run deploy.py --help"),
        ("node -p 1+1 a.json", "node -p 1+1 --require ./app.js"),
        ("bun pm ls", "bun app.ts"),
        ("tmux capture-pane -pt app:0 -S -80", "tmux send-keys -t app:0 ls Enter"),
        ("tmux -L ci list-windows", "tmux list-windows \\; kill-server"),
        ("tmux display-message -p '#S'", "tmux display-message -p '#(make)'"),
        ("nc -zv localhost 5432", "nc localhost 5432"),
        ("mount", "mount -a"),
        ("history 20", "history -c"),
        ("dpkg -l jq", "dpkg -i jq.deb"),
        ("ssh-add -l", "ssh-add -D"),
        ("ssh-keygen -lf key.pub", "ssh-keygen -f key"),
        ("brew services list", "brew services start redis"),
        ("npm pkg get version", "npm pkg set version=2"),
        ("npm owner ls app", "npm owner add me app"),
        ("bd show a-1", "bd close a-1"),
        ("bun x tsc --version", "bun x tsc"),
        ("tar -xOf a.tgz README.md", "tar -xf Old.tgz"),
        ("tar -Ozxf a.tgz README.md", "tar -O -cf out.tar x"),
        ("tar xzOf a.tgz README.md", "tar zOcf out.tgz x"),
        ("sqlite3 a.db 'select julianday(a) from b'", "sqlite3 a.db 'select writefile(a, b)'"),
        ("nginx -t", "nginx -s reload"),
        ("crontab -l", "crontab jobs.txt"),
        ("git fsck --full", "git fsck --lost-found"),
        ("git log -1", "git filter-branch --msg-filter 'tr a b' HEAD"),
        ("git config --global user.email", "git config --global user.email me@example.com"),
        ("git branch -r --contains abc", "git branch -m old new"),
        ("git tag -l 'v*' --sort=-v:refname", "git tag v2"),
        ("git reflog -5", "git reflog expire --all"),
        ("git remote get-url origin", "git remote add up ../up"),
        ("git symbolic-ref --short HEAD", "git symbolic-ref HEAD refs/heads/a"),
        ("git stash show -p", "git stash"),
        ("git --version", "git fetch"),
        ("go env GOPATH", "go env -w GOFLAGS=-v"),
        ("go doc io.Reader", "go run . --help"),
        ("kubectl -n shop get pods", "kubectl -n get apply -f a.yaml"),
        ("sed -n '/new /p' a", "sed -n '/x/w found.txt' a"),
        ("""awk '{print $1 "|" $2}' a""", """awk '{print $1 | "sh"}' a"""),
        ("yq .name a.yaml", "yq -i '.name = 1' a.yaml"),
        ("rg cost", "rg --pre ./run.sh cost"),
        ("tar -tzf a.tgz", "tar -xzf a.tgz"),
        ("command -v jq", "command touch a"),
        ("eval ls", 'eval "$STEP"'),
        ("python3 -m json.tool a.json", "python3 -m json.tool a.json b.json"),
    ],
)
def test_a_program_that_can_do_either(looks, acts):
    assert (effect(parse(looks)), effect(parse(acts))) == ("looks", "acts")


@pytest.mark.parametrize(
    ("code", "looks"),
    [
        ("import json, sys\nfor line in sys.stdin: print(json.loads(line)['id'])", True),
        ("import os; print(open(os.path.join('a', 'b')).read().replace('a', 'b'))", True),
        ("from pathlib import Path; print(Path('a').read_text())", True),
        ("open('a', 'w').write('b')", False),
        ("open('a', mode='a')", False),
        ("o = open; o('a', 'w')", False),
        ("import os; os.system('make')", False),
        ("import os as o; o.system('make')", False),
        ("from os import system", False),
        ("from pathlib import Path; Path('a').write_text('')", False),
        ("from pathlib import Path; Path('a').open('w')", False),
        ("from pathlib import Path; Path('a').replace('b')", False),
        ("import struct; print(struct.unpack('>I', open('a', 'rb').read(4)))", True),
        ("from random import _os; _os.system('make')", False),
        ("import ast; ast.parse(open('a.py').read())", True),
        ("import app", False),
        ("exec(input())", False),
        ("print(", False),
        ("(" * 5_000, False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_inline_python(code, looks):
    assert looks == all(map(is_read_only, parse(f"python3 - <<'END'\n{code}\nEND")))


@pytest.mark.parametrize(
    ("code", "looks"),
    [
        ("require('./package.json').version", True),
        ("const fs = require('fs'); console.log(JSON.parse(fs.readFileSync(0, 'utf8')).id)", True),
        ("import fs from 'node:fs'; fs.readdirSync('.').forEach(f => console.log(f))", True),
        ("let s = ''; process.stdin.on('data', d => s += d)", True),
        ("require('./app.js')", False),
        ("require('./a.json' + '.js')", False),
        ("import './app.js'", False),
        ("require('fs').writeFileSync('a', '')", False),
        ("const fs = require('fs'); ['a'].forEach(fs.unlinkSync)", False),
        ("const fs = require('fs').rmSync; ['a'].map(x => fs(x))", False),
        ("const { rmSync: log } = require('fs'); log('a')", False),
        ("['make'].map(child_process.execSync)", False),
        ("process.kill(1)", False),
        ("process.stdin['destroy']()", False),
        ("await Bun.$`make`", False),
        ("fetch('http://localhost', { method: 'POST' })", False),
        ("['a'].map(\\u0066s.rmSync)", False),
        ("console.log(1);" * 2_000, False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_inline_javascript(code, looks):
    for script in (f"node <<'END'\n{code}\nEND", f"bun -e {shlex.quote(code)}"):
        assert looks == all(map(is_read_only, parse(script)))


@pytest.mark.parametrize(
    ("script", "loss", "targets"),
    [
        ("git checkout main -- a.py", "changes", ["a.py"]),
        ("git checkout a.py", "changes", ["a.py"]),
        ("git switch -f main", "changes", []),
        ("git restore --staged --worktree a.py", "changes", ["a.py"]),
        ("git push origin +main", "history", []),
        ("git push origin :old", "names", ["remote", "old"]),
        ("git worktree remove ../spare", "files", ["../spare"]),
        ("gh release delete v1", "names", ["v1"]),
        ("kubectl -n dev delete pod web", "names", ["pod", "web"]),
        ("gh api -X DELETE repos/me/app/labels/bug", "names", ["repos/me/app/labels/bug"]),
        ("for f in a b; do command rm $f; done", "files", ["a", "b"]),
        ("git filter-branch --index-filter 'git rm -r --cached keys' HEAD", "files", ["keys"]),
        ("git filter-branch -f --tree-filter 'rm -f a; rm b' -- --all", "files", ["a", "b"]),
        ("git filter-branch --tree-filter 'rm a; ls | xargs rm'", "files", []),
        ("git filter-branch --subdirectory-filter lib", "files", []),
        ("git filter-repo --invert-paths --path keys", "files", ["keys"]),
        ("git filter-repo --path lib", "files", []),
        ("redis-cli -n 2 DEL cart", "names", ["cart"]),
        ("eval 'rm a'", "files", ["a"]),
        ("gh pr close 7 --delete-branch", "names", ["branch"]),
        ("gh pr merge 7 -sd", "merged", []),
        ("vault secrets remove staging", "names", ["staging"]),
        ("python manage.py delete ticket-4", "names", ["ticket-4"]),
    ],
)
def test_what_a_deletion_takes(script, loss, targets):
    [(_, found)] = deletions(parse(script))
    assert (found.loss, list(found.targets)) == (loss, targets)


@pytest.mark.parametrize(
    "script", ["git checkout main", "git checkout -b v1.x", "git checkout --theirs a.py"]
)
def test_a_checkout_that_loses_nothing(script):
    assert effect(parse(script)) == "acts"


@pytest.mark.parametrize(
    "script",
    ["echo remove it > notes", "grep delete a.sql > found", "gh pr create -d", "mkdir clean"],
)
def test_a_word_for_deleting_that_deletes_nothing(script):
    assert effect(parse(script)) == "acts"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git status; Get-ChildItem -Recurse src | Select-Object -First 5", "looks"),
        ("gci | Where-Object { $_.Length -gt 1kb } | % { $_.Name.ToUpper() } 2>$null", "looks"),
        ("$text = Get-Content a.md -Raw; if (Test-Path b) { Write-Host 'rm a; b' }", "looks"),
        ("Get-Date > now.txt", "acts"),
        ("[IO.File]::Delete('a')", "acts"),
        ("(Get-Item a).Delete()", "acts"),
        ("gci | % Delete", "acts"),
        ("& $tool", "acts"),
        (".\\build.ps1", "acts"),
        ("./build.ps1", "acts"),
        ("7z x a.zip", "acts"),
        ('Write-Host "$(Stop-Service web)"', "acts"),
        ("Write-Host 'open", "acts"),
        ("Remove-Item a -WhatIf", "acts"),
        ("Remove-Item Env:\\DEBUG -ErrorAction SilentlyContinue", "looks"),
        ("Remove-Item Env:DEBUG, a.log", "deletes"),
        ("gci *.log | Remove-Item -Force", "deletes"),
        ("$gone = REMOVE-ITEM a", "deletes"),
        ("gci *.log | ForEach-Object { del $_ }", "deletes"),
        ("git.exe reset --hard", "deletes"),
    ],
)
def test_powershell(script, expected):
    assert effect(parse_powershell(script)) == expected


def test_the_paths_of_cmdlets():
    script = "cd src; gc -Path lib\\a.py -TotalCount 5; Set-Content b.txt 'x'; ri -Recurse out"
    _, read, write, _ = commands = parse_powershell(script)
    assert (files_read(read), files_written(write)) == (["lib/a.py"], ["b.txt"])
    [(_, found)] = deletions(commands)
    assert (found.targets, found.sweeps) == (["src/out"], True)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("ssh -p 22 web 'journalctl -u app | tail'", "looks"),
        ("ssh web 'systemctl restart app'", "acts"),
        ("ssh web cat a > b", "acts"),
        ("ssh web < setup.sh", "acts"),
        ("ssh -L 80:db:80 web sleep 9", "acts"),
        ("docker exec -u app db psql -c 'select count(*) from t'", "looks"),
        ("kubectl exec web -- rm a", "deletes"),
        ("psql -c 'select setval (1)'", "acts"),
        ("psql -c 'select * into b from a'", "acts"),
        ("sqlite3 a.db .tables", "looks"),
        ("rtk git status", "looks"),
        ("rtk test bun test", "acts"),
    ],
)
def test_a_command_inside_another(script, expected):
    assert effect(parse(script)) == expected
