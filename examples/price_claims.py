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
# The largest claims end a policy early, so short policies cost more for each year.
paid = rng.gamma(2 * claims, 900 / np.sqrt(years))

# An alarm must not raise the price, nor a past claim lower it. Age is not shrunk.
rules = {
    "lower_bounds": {"past_claims": 0},
    "upper_bounds": {"alarm": 0},
    "penalty_factor": {"age": 0},
}
exposure = np.log(years)  # under Poisson's loss, as good as weighting claims / years by the years
free = LinearLossRegressor("poisson").fit(policies, claims, offset=exposure)
frequency = LinearLossRegressor("poisson", **rules).fit(policies, claims, offset=exposure)
factors = np.exp([free.coef_, frequency.coef_])
print(pd.DataFrame(factors, ["free", "with the rules"], policies.columns).round(3))

# The amount paid is often exactly 0, which suits Tweedie's loss. Fit the amount a year, weighted by
# the years. Under this loss an offset would give short policies too much say, and misprice the lot.
premium = LossSearchCV(LinearLossRegressor("tweedie", **rules))
premium.fit(policies, paid / years, sample_weight=years)
price_a_year = premium.predict(policies)
priced = price_a_year * years
print(f"paid: {paid.sum():,.0f}; priced: {priced.sum():,.0f}")
print(policies.assign(price_a_year=price_a_year).head().round())
