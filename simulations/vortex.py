"""The Orszag-Tang vortex."""

from jax.numpy import cos, pi, sin

import fluidshard as fs


def vortex(at):
    return fs.Gas(
        rho=25 / 9, p=5 / 3, v=(-sin(at.y), sin(at.x), 0), A=(0, 0, cos(at.y) + cos(2 * at.x) / 2)
    )


model = fs.Model(fs.Grid((256, 256), upper=2 * pi), fs.MHD(gamma=5 / 3))
state = fs.evolve(model, model.state(vortex), until=pi)
fs.plot(state, ["rho", "current"]).savefig("vortex.png")
