"""Runs in a guest's interpreter. It makes a random tree under /w, edits it, and describes it."""

import json
import mmap
import os
import random
import shutil

TOP = "/w"
NAMES = ["a", "b", "c", "d", "e f", "é"]


def paths():
    found = [os.path.join(top, name) for top, a, b in os.walk(TOP) for name in a + b]
    return sorted(found)


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def text(dice, most):
    count = dice.randint(1, most)
    return [dice.choice(["\n", f"line {dice.randrange(1000):03}\n"]) for _ in range(count)]


def remove(path):
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def new_path(dice):
    path = os.path.join(dice.choice([TOP, *filter(is_folder, paths())]), dice.choice(NAMES))
    remove(path)
    return path


def add(dice):
    path, kind = new_path(dice), dice.randrange(8)
    if kind == 0:
        os.symlink(dice.choice(NAMES), path)
    elif kind < 4:
        os.mkdir(path)
    else:
        with open(path, "w") as file:
            file.writelines(["\0"] * (kind == 4) + text(dice, 30))


def edit_lines(dice, path):
    with open(path) as file:
        lines = file.readlines()
    at = dice.randint(0, len(lines))
    lines[at : at + dice.randrange(2)] = text(dice, 2)
    # Some editors write in place, and some rename.
    written = dice.choice([path, f"{TOP}/new"])
    with open(written, "w") as file:
        file.writelines(lines)
    os.rename(written, path)


def edit_quietly(dice, path):
    before = os.stat(path)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[dice.randrange(len(mapped))] = ord("#")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def move(dice, path, how):
    target = new_path(dice)
    if os.path.lexists(path) and not target.startswith(path + "/"):
        how(path, target)


def edit(seed, count):
    dice = random.Random(seed)
    for _ in range(count):
        files = [path for path in paths() if os.path.isfile(path) and not os.path.islink(path)]
        kind = dice.randrange(12) if files else 0
        if kind < 2:
            add(dice)
        elif kind < 7:
            edit_lines(dice, dice.choice(files[:3]))
        elif kind == 7:
            edit_quietly(dice, dice.choice(files))
        elif kind == 8:
            os.chmod(dice.choice(files), dice.choice([0o600, 0o644, 0o755]))
        elif kind == 9:
            remove(dice.choice(paths()))
        elif kind == 10:
            move(dice, dice.choice(paths()), os.rename)
        else:
            move(dice, dice.choice(files), os.link)


def plant(seed):
    remove(TOP)
    os.mkdir(TOP)
    dice = random.Random(seed)
    while len(paths()) < 20:
        add(dice)
    edit(seed, 5)
    if seed % 2:
        os.sync()


def describe():
    def contents(path):
        if os.path.islink(path):
            return os.readlink(path)
        if is_folder(path):
            return ""
        with open(path) as file:
            return file.read()

    print(json.dumps({path: [os.lstat(path).st_mode, contents(path)] for path in paths()}))
