"""A batch script for the tests to launch and kill: `job.py DIRECTORY BACKEND UNTIL`."""

import os
import sys

from helpers import swirl

import fluidshard as fs

directory, backend, until = sys.argv[1:]
sides = {"y": (fs.reflecting, fs.outflow)}
model = fs.Model(fs.Grid((19, 23)), fs.MHD(), boundaries=sides, parallel=eval(backend, vars(fs)))
sys.stdout.write(f"{os.getpid()}\n")
sys.stdout.flush()
result = fs.run(
    model,
    swirl(True),
    until=float(until),
    directory=directory,
    snapshots=[
        fs.Snapshots(fs.Every(time=0.02)),
        fs.Snapshots(fs.Every(steps=9), x=0.9, name="cut"),
    ],
    checkpoints=fs.Every(steps=7),
    history=fs.Every(steps=2),
    integrals={"moment": lambda gas, at: gas.rho * at.x},
)
sys.exit(result.exit_status)
