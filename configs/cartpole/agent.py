"""A controller for CartPole. Put your own agent here, or any object with `predict`."""


def act(observation):
    """Push the cart under the falling pole, and steer it back to the middle."""
    position, speed, angle, spin = observation
    return int(angle + 0.5 * spin + 0.02 * position + 0.1 * speed > 0)
