"""A minimal example: fit five points to get y = 0.9x + 1.3, and predict 6.7 at x = 6."""

from streamfit import LineFit

fit = LineFit()
for x, y in zip([1, 2, 3, 4, 5], [2, 3, 5, 4, 6]):
    fit.add(x, y)

print(fit.result())
print(f"at x = 6: {fit.predict(6)}")
