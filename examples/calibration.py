"""Calibrate a sensor: fit its readings to known loads, then estimate a load with an interval."""

from streamfit import Diagnostics, LineFit

# Synthetic (known load in kg, raw counts). The known quantity is x, because the noise is in y.
STANDARDS = [
    (0, 8205), (0, 8188), (2, 12391), (2, 12412), (4, 16610), (4, 16587),
    (6, 20795), (6, 20816), (8, 25009), (8, 24984), (10, 29192), (10, 29211),
]  # fmt: skip

line = LineFit(STANDARDS).result()
print(f"{line.slope:.1f} counts a kg, zero at {line.intercept:.0f}, noise {line.residual_std:.0f}")
for warning in Diagnostics(STANDARDS).result().warnings:
    print("warning:", warning)

reading = 18_700
low, high = line.x_interval(reading, observed=True)  # includes the noise of this reading
print(f"{reading} counts is {line.x_at(reading):.3f} kg (95%: {low:.3f} to {high:.3f})")
