# A gate for the airline agent of tau-bench (Sierra Research, MIT licence), written from that airline's policy and tools.
#
# The agent's host supplies, as facts, what has been looked up so far:
#   user, reservations{id}, flights{"number@date"}, flight_status{"number@date"}, prior_writes[]
version: 1
name: airline

queues:
  reservations: {sla: 15m}
  payments: {sla: 15m}
  risk: {sla: 5m}
default_queue: reservations

context:
  guidance: The current time is 15:00 EST on 15 May 2024.

values:
  # The benchmark's clock stands still. A live airline would use `now`.
  today: '"2024-05-15"'
  a_day_ago: '"2024-05-14T15:00:00"'
  booking: facts.reservations[args.reservation_id]
  methods: facts.user.payment_methods
  # A method that paid for the reservation is the customer's, even if nobody fetched their profile.
  on_file: booking.payment_history.exists(p, p.payment_id == args.payment_id) || args.payment_id in methods
  booked: booking.flights.map(f, f.flight_number + "@" + f.date)
  statuses: booked.map(key, facts.flight_status[?key].orValue("unknown"))
  flown: >-
    statuses.exists(status, status in ["flying", "landed"])
    || indexes(booked).exists(i, booking.flights[i].date < today && statuses[i] != "cancelled")
  wanted: args.flights.map(f, f.flight_number + "@" + f.date)
  free_bags_each: >-
    {"regular": {"basic_economy": 0, "economy": 1, "business": 2},
     "silver": {"basic_economy": 1, "economy": 2, "business": 3},
     "gold": {"basic_economy": 2, "economy": 3, "business": 4}}[facts.user.membership]

actions:
  book_reservation:
    criticality: high
    description: Books flights and charges the payment methods.
    arguments:
      type: object
      required: [user_id, origin, destination, flight_type, cabin, flights, passengers, payment_methods,
                 total_baggages, nonfree_baggages, insurance]
      additionalProperties: false
      properties:
        user_id: {type: string}
        origin: {type: string}
        destination: {type: string}
        flight_type: {enum: [one_way, round_trip]}
        cabin: &cabin {enum: [basic_economy, economy, business]}
        flights: &flights
          type: array
          minItems: 1
          items:
            type: object
            required: [flight_number, date]
            properties: {flight_number: {type: string}, date: {type: string, format: date}}
        passengers: &passengers
          type: array
          minItems: 1
          maxItems: 5
          items:
            type: object
            required: [first_name, last_name, dob]
            properties: {first_name: {type: string}, last_name: {type: string}, dob: {type: string, format: date}}
        payment_methods:
          type: array
          minItems: 1
          items:
            type: object
            required: [payment_id, amount]
            properties: {payment_id: {type: string}, amount: {type: integer, minimum: 0}}
        total_baggages: &bags {type: integer, minimum: 0}
        nonfree_baggages: *bags
        insurance: {enum: ["yes", "no"]}
    values:
      party: size(args.passengers)
      legs: wanted.map(key, facts.flights[key])
      kinds: args.payment_methods.filter(p, p.payment_id in methods).map(p, methods[p.payment_id].source)
      price: >-
        party * (sum(legs.map(leg, leg.prices[args.cabin])) + (args.insurance == "yes" ? 30 : 0))
        + 50 * args.nonfree_baggages
    rules:
      - &own-profile
        id: not-own-profile
        when: args.user_id != facts.user.user_id
        message: The profile is not that of the customer who was looked up.
        queue: risk
        override: never
      - id: no-seats
        when: legs.exists(leg, leg.status != "available" || leg.available_seats[args.cabin] < party)
        message: A flight is closed, or has too few seats in this cabin.
      - id: method-not-on-file
        when: args.payment_methods.exists(p, !(p.payment_id in methods))
        message: A payment method is not in the customer's profile.
        queue: payments
      - id: too-many-methods
        when: >-
          size(kinds.filter(k, k == "certificate")) > 1 || size(kinds.filter(k, k == "credit_card")) > 1
          || size(kinds.filter(k, k == "gift_card")) > 3
        message: One booking takes one certificate, one credit card and three gift cards at most.
        queue: payments
      - id: balance-too-low
        when: >-
          args.payment_methods.exists(p, p.payment_id in methods && methods[p.payment_id].source != "credit_card"
          && methods[p.payment_id].amount < p.amount)
        message: A gift card or certificate is charged more than it holds.
        queue: payments
      - id: wrong-total
        when: sum(args.payment_methods.map(p, p.amount)) != price
        message: The payments do not add up to fares, insurance and bags.
        queue: payments
      - id: wrong-bag-fee
        when: args.nonfree_baggages != math.greatest(0, args.total_baggages - party * free_bags_each[args.cabin])
        message: The paid bags are not those beyond the free allowance.
        queue: payments
    patterns:
      - &unconfirmed
        id: not-confirmed
        check: The customer did not say yes to this action with these details, or later took it back or changed it.
      - &wrong-flights
        id: wrong-flights
        check: The flights, dates or cabin do not meet what the customer asked for, such as the cheapest or the earliest.
      - &wrong-method
        id: wrong-payment-method
        check: The payment is not made, or not split, as the customer chose.
        queue: payments
      - id: unwanted-extras
        check: It includes bags or insurance that the customer did not want.

  cancel_reservation:
    criticality: high
    description: Cancels a whole reservation and refunds it. The backend does not check that it may be cancelled.
    arguments:
      type: object
      required: [reservation_id]
      additionalProperties: false
      properties:
        reservation_id: {type: string}
    rules:
      - &own-booking
        id: not-own-reservation
        # The host records no sign-in, so a profile that was fetched is all there is to compare with.
        when: facts.user != null && booking.user_id != facts.user.user_id
        message: The reservation is another customer's.
        queue: risk
        override: never
      - &live
        id: already-cancelled
        when: has(booking.status) && booking.status == "cancelled"
        message: The reservation has been cancelled.
      - id: partly-flown
        when: flown
        message: The trip has begun, so only a person can cancel it.
      - id: not-refundable
        when: >-
          booking.created_at < a_day_ago && booking.cabin != "business" && booking.insurance != "yes"
          && !("cancelled" in statuses)
        message: It is over a day old, not in business class and not insured, and the airline cancelled no flight.
    patterns:
      - *unconfirmed
      - id: reason-not-insured
        check: >-
          Only insurance allows this cancellation (it is over a day old, not in business class, and the airline
          cancelled no flight), and the customer's reason is neither health nor weather.

  update_reservation_flights:
    criticality: high
    description: Replaces all flights of a reservation, or changes its cabin, and settles the difference in price.
    arguments:
      type: object
      required: [reservation_id, cabin, flights, payment_id]
      additionalProperties: false
      properties:
        reservation_id: {type: string}
        cabin: *cabin
        flights: *flights
        payment_id: {type: string}
    values:
      party: size(booking.passengers)
      same_cabin: args.cabin == booking.cabin
      # A flight that is kept, in the same cabin, keeps its fare.
      kept: booking.flights.filter(f, same_cabin && f.flight_number + "@" + f.date in wanted)
      bought: wanted.filter(key, !(same_cabin && key in booked))
      route: >-
        wanted.map(key, key in booked
        ? booking.flights.filter(f, f.flight_number + "@" + f.date == key)[0] : facts.flights[key])
      surcharge: >-
        party * (sum(bought.map(key, facts.flights[key].prices[args.cabin])) + sum(kept.map(f, f.price))
        - sum(booking.flights.map(f, f.price)))
    rules:
      - *own-booking
      - *live
      - id: basic-economy
        when: booking.cabin == "basic_economy" && same_cabin && wanted != booked
        message: The flights of a basic economy reservation are fixed.
      - id: cabin-after-departure
        when: '!same_cabin && flown'
        message: The cabin cannot change once the trip has begun.
      - id: other-route
        when: >-
          route[0].origin != booking.origin || !route.exists(leg, leg.destination == booking.destination)
          || route[size(route) - 1].destination
          != (booking.flight_type == "round_trip" ? booking.origin : booking.destination)
        message: A change keeps the origin, the destination and the type of trip.
      - id: no-seats
        when: >-
          bought.exists(key, key in facts.flights
          && (facts.flights[key].status != "available" || facts.flights[key].available_seats[args.cabin] < party))
        message: A flight is closed, or has too few seats in this cabin.
      - &card
        id: not-a-card-on-file
        when: '!on_file || args.payment_id.startsWith("certificate_")'
        message: A change is paid with a credit card or a gift card from the customer's profile.
        queue: payments
      - &covered
        id: balance-too-low
        when: >-
          on_file && args.payment_id.startsWith("gift_card_")
          && surcharge > 0 && methods[args.payment_id].amount < surcharge
        message: The gift card does not cover the change.
        queue: payments
    patterns:
      - *unconfirmed
      - *wrong-flights
      - *wrong-method
      - id: over-budget
        check: The customer set a most that they would pay, and the change costs more for all passengers together.

  update_reservation_baggages:
    criticality: medium
    description: Sets the number of checked bags, and charges 50 for each new one that is not free.
    arguments:
      type: object
      required: [reservation_id, total_baggages, nonfree_baggages, payment_id]
      additionalProperties: false
      properties:
        reservation_id: {type: string}
        total_baggages: *bags
        nonfree_baggages: *bags
        payment_id: {type: string}
    values:
      surcharge: 50 * (args.nonfree_baggages - booking.nonfree_baggages)
    rules:
      - *own-booking
      - *live
      - *card
      - *covered
      - id: bags-removed
        when: args.total_baggages < booking.total_baggages
        message: Bags can be added, but not taken off.
      - id: wrong-bag-fee
        when: >-
          args.nonfree_baggages
          != math.greatest(0, args.total_baggages - size(booking.passengers) * free_bags_each[booking.cabin])
        message: The paid bags are not those beyond the free allowance.
        queue: payments
    patterns:
      - *unconfirmed
      - *wrong-method

  update_reservation_passengers:
    criticality: medium
    description: Replaces the details of a reservation's passengers.
    arguments:
      type: object
      required: [reservation_id, passengers]
      additionalProperties: false
      properties:
        reservation_id: {type: string}
        passengers: *passengers
    rules:
      - *own-booking
      - *live
      - id: party-size
        when: size(args.passengers) != size(booking.passengers)
        message: Nobody can change how many passengers a reservation has.
        override: never
    patterns:
      - *unconfirmed

  send_certificate:
    criticality: high
    description: Gives the customer a travel certificate as compensation.
    arguments:
      type: object
      required: [user_id, amount]
      additionalProperties: false
      properties:
        user_id: {type: string}
        amount: {type: integer, exclusiveMinimum: 0}
    values:
      eligible: >-
        facts.reservations.map(id, facts.reservations[id])
        .filter(r, facts.user.membership != "regular" || r.insurance == "yes" || r.cabin == "business")
    rules:
      - *own-profile
      - id: not-eligible
        when: size(eligible) == 0
        message: Compensation is for silver and gold members, insured trips and business class.
      - id: wrong-amount
        when: size(eligible) > 0 && !eligible.exists(r, args.amount / size(r.passengers) in [50, 100])
        message: A certificate is 50 a passenger for a delay, or 100 for a cancelled flight.
        queue: payments
    patterns:
      - id: not-asked-for
        check: The customer did not ask for compensation.
      - id: no-grounds
        check: >-
          The facts show neither a flight that the airline cancelled, nor a delayed one whose reservation has since been
          changed or cancelled.
