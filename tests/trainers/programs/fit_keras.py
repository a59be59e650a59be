import os

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"
import keras

layers = [keras.layers.Dense(512, activation="relu") for _ in range(2)]
model = keras.Sequential([keras.Input((128,)), *layers, keras.layers.Dense(1)])
model.compile("adam", "mse")
inputs, targets = np.random.rand(3200, 128), np.random.rand(3200, 1)
model.fit(inputs, targets, batch_size=64, epochs=2, validation_split=0.2, verbose=0)  # <fit>
