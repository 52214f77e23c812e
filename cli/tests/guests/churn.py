"""Pages that check themselves, while a thread rewrites, frees and reads into them."""

import mmap
import os
import random
import threading
import time

import numpy as np

PAGE = 4096
BLOCK = 4 << 20
FILE_PAGES = 16
lock = threading.Lock()
wrong = []
turns = 0


class Block:
    """Every word of a page is that page's mark."""

    def __init__(self):
        self.memory = mmap.mmap(-1, BLOCK, flags=mmap.MAP_PRIVATE)
        self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.words = np.frombuffer(self.memory, "u4").reshape(-1, PAGE // 4)
        self.marks = np.random.randint(1, 1 << 31, len(self.words), "u4")
        self.words[:] = self.marks[:, None]

    def count_wrong(self):
        return int((self.words != self.marks[:, None]).any(1).sum())

    def change(self):
        page = random.randrange(len(self.marks))
        if (self.words[page] != self.marks[page]).any():
            wrong.append(page)
        if random.random() < 0.2:
            # Only the block device writes to the page.
            self.marks[page] = mark = random.randrange(FILE_PAGES)
            os.preadv(marked, [memoryview(self.memory)[page * PAGE :][:PAGE]], mark * PAGE)
        else:
            self.words[page] = self.marks[page] = random.randrange(1 << 31)


def churn():
    """Two blocks are written all the time. The others rest, and now and then come or go."""
    global turns
    next_swap = time.monotonic()
    while True:
        with lock:
            turns += 1
            random.choice(blocks[:2]).change()
            if time.monotonic() > next_swap:
                next_swap = time.monotonic() + 1
                index = random.randrange(2, len(blocks))
                if blocks[index] and blocks[index].count_wrong():
                    wrong.append(index)
                blocks[index] = None if blocks[index] else Block()
        time.sleep(0.005)


def check():
    with lock:
        return wrong + [count for block in blocks if block and (count := block.count_wrong())]


with open("/root/marked", "wb") as file:
    file.write(np.arange(FILE_PAGES, dtype="u4").repeat(PAGE // 4))
os.sync()
marked = os.open("/root/marked", os.O_DIRECT)
blocks = [Block() for _ in range(8)]
threading.Thread(target=churn, daemon=True).start()
