"""Those who judge: rules, limits, the critic and the decision core. No Kafka in here."""
