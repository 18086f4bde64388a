"""A support agent's two tools behind the gate, called as a model might call them.

secondpass run --policy examples/agent/policy.yaml
python examples/agent/agent.py
"""

import argparse

from secondpass import Client, Guard, NotRun

ORDERS = {"A-1": {"total": 98}, "A-2": {"total": 98}}

options = argparse.ArgumentParser(description="Proposes two coupons and two refunds.")
options.add_argument("--broker", default="127.0.0.1:9092")
options.add_argument("--prefix", default="secondpass")
flags = options.parse_args()

gate = Client(flags.broker, prefix=flags.prefix, agent="support-bot")
customer = "customer-77"  # From the login, never from the model.


@Guard(gate, subject=customer)
def send_coupon(percent: int) -> str:
    return f"Sent a coupon for {percent}%."


@Guard(gate, subject=customer, facts=lambda call: {"order": ORDERS.get(call.arguments["order_id"])})
def refund(order_id: str, amount: float) -> str:
    raise AssertionError("the policy gives refunds to an executor, so this never runs")


for tool, *arguments in [(send_coupon, 10), (send_coupon, 90), (refund, "A-1", 98), (refund, "A-2", 980)]:
    try:
        answer = tool(*arguments)
    except NotRun as why:
        answer = str(why)
    print(f"{tool.__name__}{arguments}: {answer}\n")
