"""Distil a teacher into a small network: KL divergence trains on its whole distribution."""

from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import train_test_split

from sklearn_losses import MLPLossClassifier, losses

X, y = load_digits(return_X_y=True)
X_teach, X_rest, y_teach, y_rest = train_test_split(X, y, train_size=900, random_state=0)
X_transfer, X_test, y_test = X_rest[:300], X_rest[300:], y_rest[300:]

teacher = ExtraTreesClassifier(50, random_state=0).fit(X_teach, y_teach)
print(f"teacher: accuracy {teacher.score(X_test, y_test):.3f}")

# The students see no true label, only what the teacher says of rows that are new to it.
lessons = {
    "the teacher's choice": ("cross_entropy", teacher.predict(X_transfer)),
    "its probabilities": ("kl_divergence", teacher.predict_proba(X_transfer)),
}
for name, (loss, target) in lessons.items():
    student = MLPLossClassifier(loss, hidden_layer_sizes=(24,), alpha=0.003, random_state=0)
    student.fit(X_transfer, target)
    gap = losses.KLDivergence()(teacher.predict_proba(X_test), student.raw_predict(X_test)).mean()
    print(
        f"student of {name}: accuracy {student.score(X_test, y_test):.3f}, "
        f"KL from the teacher {gap:.3f}"
    )
