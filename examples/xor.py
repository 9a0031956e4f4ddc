"""No line separates XOR; four hidden units do. Scores, chosen class and loss are three things."""

import matplotlib.pyplot as plt
import pandas as pd

from sklearn_losses import LinearLossClassifier, MLPLossClassifier, plot

X = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
y = X["a"] ^ X["b"]
models = {
    "line": LinearLossClassifier(loss="cross_entropy"),
    "network": MLPLossClassifier(loss="cross_entropy", hidden_layer_sizes=(4,), random_state=0),
}

_, axes = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
for (name, model), ax in zip(models.items(), axes):
    model.fit(X, y)
    table = X.assign(true=y)
    table[["score 0", "score 1"]] = model.raw_predict(X)  # what the model computes
    table["chosen"] = model.predict(X)  # the class with the higher score
    table["P(1)"] = model.predict_proba(X)[:, 1]  # the softmax of the scores
    table["loss"] = model.loss_samples(X, y)  # -log P(true class), which training lowers
    print(f"{name}: accuracy {model.score(X, y):.0%}\n{table.round(3)}\n")
    plot.decision_boundary(model, X, y, ax=ax).set_title(name, pad=30)
plt.show()
