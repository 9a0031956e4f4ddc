"""Price insurance policies: claims for an exposure, with a sign that a tariff must keep."""

import numpy as np
import pandas as pd

from sklearn_losses import LinearLossRegressor, LossSearchCV

rng = np.random.default_rng(3)
n = 5000
policies = pd.DataFrame(
    {
        "age": rng.uniform(18, 80, n),
        "past_claims": rng.poisson(0.3, n),
        "city": rng.random(n) < 0.4,
        "alarm": rng.random(n) < 0.05,  # it has no effect, so chance decides its sign
    }
)
years = rng.uniform(0.1, 1, n)
claims = rng.poisson(years * np.exp(-1 + policies.astype(float) @ [-0.02, 0.5, 0.3, 0]))
paid = rng.gamma(2 * claims, 900)

# An alarm must not raise the price, nor a past claim lower it. Age is not shrunk.
rules = {
    "lower_bounds": {"past_claims": 0},
    "upper_bounds": {"alarm": 0},
    "penalty_factor": {"age": 0},
}
exposure = np.log(years)
free = LinearLossRegressor("poisson").fit(policies, claims, offset=exposure)
frequency = LinearLossRegressor("poisson", **rules).fit(policies, claims, offset=exposure)
factors = np.exp([free.coef_, frequency.coef_])
print(pd.DataFrame(factors, ["free", "with the rules"], policies.columns).round(3))

# The amount paid is often exactly 0, which suits Tweedie's loss.
premium = LossSearchCV(LinearLossRegressor("tweedie", **rules)).fit(policies, paid, offset=exposure)
print(f"paid: {paid.sum():,.0f}; priced: {premium.predict(policies, offset=exposure).sum():,.0f}")
print(policies[:5].assign(price_a_year=premium.predict(policies[:5], offset=0)).round())
