"""Draw the manual's pictures: python docs/images/draw.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, make_blobs, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import LinearLossClassifier, LossSearchCV, MLPLossClassifier, losses, plot


def panels(width=10):
    return plt.subplots(1, 2, figsize=(width, 4), layout="constrained")[1]


def save(name):
    plt.savefig(Path(__file__).with_name(f"{name}.png"), dpi=120)
    plt.close()


pipeline = make_pipeline(StandardScaler(), LinearLossClassifier())
search = LossSearchCV(pipeline).fit(*load_breast_cancer(return_X_y=True))
left, right = panels(12)
plot.loss_curves(limits=(-2, 3), ax=left).set_title("What each loss charges")
plot.search_scores(search, ax=right).set_title("How each scores on the breast cancer data")
save("search")

left, right = panels()
plot.loss_curves(limits=(-2, 3), ax=left)
plot.loss_curves(["modified_huber", "exponential", "focal"], limits=(-2, 3), ax=right)
save("margin-losses")

left, right = panels()
plot.loss_curves(["squared_error", "huber", "absolute_error"], ax=left)
plot.loss_curves([losses.Quantile(0.9), losses.EpsilonInsensitive(0.5)], ax=right)
save("residual-losses")

X, y = make_blobs(200, centers=[(-1, -1), (1, 1)], cluster_std=0.9, random_state=0)
model = LinearLossClassifier(loss="hinge").fit(X, y)
left, right = panels()
plot.decision_boundary(model, X, y, ax=left)
plot.margins(model, X, y, ax=right)
save("model")

X, y = make_moons(300, noise=0.25, random_state=0)
network = MLPLossClassifier(early_stopping=True, validation_fraction=0.3, random_state=0).fit(X, y)
left, right = panels()
plot.decision_boundary(network, X, y, ax=left)
plot.training_curves(network, ax=right)
save("training")

# The scorecard's picture is drawn by the code on its page.
page = (Path(__file__).parents[1] / "scorecard.md").read_text(encoding="utf-8")
exec("".join(block.split("```")[0] for block in page.split("```python\n")[1:5]))
save("coefficients")
