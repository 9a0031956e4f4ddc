"""Callbacks for tests."""

from sklearn.callback import FitCallback


class After(FitCallback):
    """Call `action` after this many steps of a fit. By default, ask the fit to stop."""

    def __init__(self, steps, action=lambda: True):
        self.left, self.action = steps, action

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        self.left -= 1
        return self.left == 0 and self.action()
