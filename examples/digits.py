"""From 64 pixels to 10 scores, and why a confident softmax does not mean that it saw a digit."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_losses import LinearLossClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
model = LinearLossClassifier(loss="cross_entropy", alpha=0.01).fit(X_train, y_train)
print(f"Weights {model.coef_.shape}, held-out accuracy {model.score(X_test, y_test):.1%}")

# The probabilities sum to 1 over the ten digits: "none of these" is not among the answers.
scribbles = 16 * (np.random.default_rng(0).random((500, 64)) < 0.3)
for name, images in {"digits": X_test, "scribbles": scribbles}.items():
    confidence = model.predict_proba(images).max(axis=1)
    print(f"{name}: median confidence {np.median(confidence):.1%}")

_, axes = plt.subplots(2, 2, width_ratios=[1, 2], layout="constrained")
for (left, right), image, name in zip(axes, [X_test[0], scribbles[0]], ["digit", "scribble"]):
    left.imshow(image.reshape(8, 8), cmap="gray_r")
    left.set(title=f"a {name}", xticks=[], yticks=[])
    right.bar(model.classes_, model.predict_proba([image])[0])
    right.set(xlabel="class", ylabel="probability", xticks=model.classes_, ylim=(0, 1))
plt.show()
