"""Classes compete for one probability; labels each get their own. The shape of y decides."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from sklearn_losses import LinearLossClassifier

X, digit = load_digits(return_X_y=True)
shown = [2, 6, 7]  # rows that hold these digits

classes = np.array(["0-3", "4-6", "7-9"])[np.digitize(digit, [4, 7])]
multiclass = LinearLossClassifier(alpha=0.1).fit(X, classes)
table = pd.DataFrame(multiclass.predict_proba(X[shown]), digit[shown], multiclass.classes_)
print("Multi-class: one softmax", table.assign(sum=table.sum(axis=1)).round(2), "", sep="\n")

labels = pd.DataFrame(
    {"even": digit % 2 == 0, "large": digit > 4, "prime": np.isin(digit, [2, 3, 5, 7])}
)
multilabel = LinearLossClassifier(alpha=0.1).fit(X, labels)
table = pd.DataFrame(multilabel.predict_proba(X[shown]), digit[shown], labels.columns)
print("Multi-label: a sigmoid each", table.assign(sum=table.sum(axis=1)).round(2), sep="\n")
