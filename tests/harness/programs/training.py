"""Trains a neural network with scikit-learn, and prints a digest of its weights.

It is one call of `fit`, and knows nothing of checkpoints. EPOCHS says how long it takes.
"""

import hashlib
import os
import warnings

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

warnings.simplefilter("ignore")
epochs = int(os.environ["EPOCHS"])
images, digits = load_digits(return_X_y=True)
model = MLPClassifier((128, 64), max_iter=epochs, n_iter_no_change=epochs, random_state=1, verbose=True)
model.fit(images / 16, digits)
weights = b"".join(each.tobytes() for each in (*model.coefs_, *model.intercepts_))
print("result", hashlib.sha256(weights).hexdigest(), model.score(images / 16, digits))
