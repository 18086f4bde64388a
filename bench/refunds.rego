# The four rules of the reference refund policy, for OPA's own benchmark.
package refunds

stops contains "over-authorisation" if input.args.amount > 5000

stops contains "above-order-total" if input.args.amount > input.facts.order.total

stops contains "not-delivered" if input.facts.order.status != "delivered"

stops contains "not-the-buyer" if input.facts.order.customer_id != input.subject
