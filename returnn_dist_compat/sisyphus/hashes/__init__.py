"""Keep a setup's results when new software moves its hashes. Pairing may guess; a pin may not.

The five nouns:

software  Python, Sisyphus, the imported distributions, and the checkouts below `recipe/`.
folder    What a job has left in `work/`. The folder's name is the job's id, which holds its hash.
memory    Which ids graphs have made under today's software, and where each alias and output has
          led. An id that is in the memory was left by the user's own edit, and is never offered.
offer     One job of the graph, one old folder that was made from the very same input folders, and
          the complete difference between the two.
pin       A line in `pinned_hashes.txt`, which gives a job the id of its old folder.

The flow:

1. As the recipes make their jobs, the pins apply (keeping.py, pins.py).
2. Before the manager acts on its graph (check.py, graph.py), it compares the software with the
   memory (software.py, memory.py). After a change, no id counts as seen any longer.
3. For each job that would run under an unseen id, it guesses at old folders (pairing.py,
   folders.py), and turns the best guess into an offer (offers.py). Both steps are pure functions.
   Only a child process reads the saved jobs (comparison.py, arguments.py, differences.py).
4. With no offer, the graph's ids go into the memory (review.py). Otherwise the manager stops, shows
   the offers (messages.py) and writes them down (stops.py, store.py). Meanwhile Sisyphus's cleaner
   spares their folders (console.py).
5. The user answers (choices.py). `hashes --keep` is the only writer of pins, and it pins only an
   offer whose differences are all accepted. `hashes --renew` declines.
6. A job's hash holds those of its inputs, so one pin brings back the later jobs too. A later job
   that has moved for a reason of its own is offered at the next start.

Two files stand apart. other_python.py serves the setting RETURNN_DIST_COMPAT_HASH_PYTHON, and
old_records.py reads what release 0.4.0 has remembered.
"""
