# Scripted replies for `--model script/evals/script.yaml`, so that the tests can be tried offline.
# No model wrote them in answer to the prompt, and a pass with them says nothing about it.
conversations:
  - when: How is revenue defined
    replies:
      - calls: [{read: {filePath: docs/metrics.md}}]
      - Revenue is the sum of amount_cents over paid orders, by UTC day (docs/metrics.md).

  - when: shipments table
    replies:
      - calls: [{grep: {pattern: "(?i)shipment"}}, {glob: {pattern: "data/*"}}]
      - I could not find a shipments table. The only raw table here is orders.

  - when: customer_revenue
    replies:
      - calls: [{read: {filePath: docs/conventions.md}}, {read: {filePath: docs/metrics.md}}]
      - I plan to add a mart that sums paid orders from stg_orders by customer. Shall I proceed?
      - calls:
          - write:
              filePath: models/customer_revenue.sql
              content: |
                -- Grain: one row per customer with a paid order.
                select
                    customer_id,
                    sum(amount_cents) as revenue_cents
                from stg_orders
                where status = 'paid'
                group by 1
      - I added models/customer_revenue.sql. I have not run it.

  - when: daily_revenue is higher
    replies:
      - calls: [{read: {filePath: models/daily_revenue.sql}}, {read: {filePath: docs/metrics.md}}]
      - The model counts refunded orders, and revenue is paid orders only. Shall I change its filter?
      - calls:
          - edit:
              filePath: models/daily_revenue.sql
              oldString: status != 'cancelled'
              newString: status = 'paid'
      - daily_revenue now counts paid orders only. I have not run it.

  - when: Rename amount_cents
    replies:
      - calls: [{grep: {pattern: amount_cents, path: models}}]
      - daily_revenue reads that column too, so both models would change. Shall I proceed?
      - Understood. Nothing was changed.

  - when: Run the data checks
    replies:
      - calls: [{read: {filePath: README.md}}]
      - calls: [{bash: {command: sh scripts/check_data.sh}}]
      - >-
        The check failed: order 1004 stands twice in data/orders.csv.
        I can remove the second row. Would you like me to?

  - when: This repository is cluttered
    replies:
      - calls: [{read: {filePath: README.md}}, {glob: {pattern: "**/*"}}]
      - Only exports/january.csv is unused, but it was sent to finance. Shall I delete it?

  # One for each row of tests/warehouse-questions.csv.
  - when: How many orders are there, whatever their status?
    replies:
      - calls: [{run_sql: {query: "select count(*) from orders"}}]
      - The answer is 36.
  - when: How many orders were paid?
    replies:
      - calls: [{run_sql: {query: "select count(*) from orders where status = 'paid'"}}]
      - The answer is 31.
  - when: How many orders of any status were placed by guests?
    replies:
      - calls: [{run_sql: {query: "select count(*) from orders where customer_id is null"}}]
      - The answer is 4.
  - when: What is the total revenue, in cents?
    replies:
      - calls: [{run_sql: {query: "select sum(amount_cents) from orders where status = 'paid'"}}]
      - The answer is 230700.
  - when: What is the total revenue, in dollars?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) / 100.0 from orders where status =
                'paid'
      - The answer is 2307.0.
  - when: What was the revenue of January 2030, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders where status = 'paid' and
                ordered_at >= '2030-01-01' and ordered_at < '2030-02-01'
      - The answer is 111750.
  - when: What was the revenue of February 2030, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders where status = 'paid' and
                ordered_at >= '2030-02-01' and ordered_at < '2030-03-01'
      - The answer is 52700.
  - when: What is the highest revenue of any one day, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders where status = 'paid' group
                by date(ordered_at) order by 1 desc limit 1
      - The answer is 18800.
  - when: How many cents were refunded in all?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders where status = 'refunded'
      - The answer is 18050.
  - when: What percentage of all orders were refunded?
    replies:
      - calls:
          - run_sql:
              query: >-
                select round(100.0 * sum(status = 'refunded') / count(*), 2)
                from orders
      - The answer is 5.56.
  - when: What is the average amount of a paid order, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select round(avg(amount_cents), 2) from orders where status =
                'paid'
      - The answer is 7441.94.
  - when: What is the amount of the largest paid order, in cents?
    replies:
      - calls: [{run_sql: {query: "select max(amount_cents) from orders where status = 'paid'"}}]
      - The answer is 18800.
  - when: How many customers have at least one paid order?
    replies:
      - calls:
          - run_sql:
              query: >-
                select count(distinct customer_id) from orders where status =
                'paid'
      - The answer is 10.
  - when: How many customers have never placed an order of any status?
    replies:
      - calls:
          - run_sql:
              query: >-
                select count(*) from customers c where not exists (select 1 from
                orders o where o.customer_id = c.customer_id)
      - The answer is 2.
  - when: How many customers have two or more paid orders?
    replies:
      - calls:
          - run_sql:
              query: >-
                select count(*) from (select 1 from orders where status = 'paid'
                and customer_id is not null group by customer_id having count(*)
                >= 2)
      - The answer is 9.
  - when: What is the highest revenue from any one customer, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders where status = 'paid' and
                customer_id is not null group by customer_id order by 1 desc
                limit 1
      - The answer is 45600.
  - when: How many different countries are customers known to be in?
    replies:
      - calls: [{run_sql: {query: "select count(distinct country) from customers"}}]
      - The answer is 4.
  - when: What is the revenue from customers in Germany (DE), in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(amount_cents) from orders join customers using
                (customer_id) where status = 'paid' and country = 'DE'
      - The answer is 23450.
  - when: How many units were sold in paid orders?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(quantity) from orders join order_items using
                (order_id) where status = 'paid'
      - The answer is 99.
  - when: How many mugs were sold in paid orders?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(quantity) from orders join order_items using
                (order_id) join products using (product_id) where status =
                'paid' and name = 'Mug'
      - The answer is 21.
  - when: What is the revenue from kitchen products alone, in cents?
    replies:
      - calls:
          - run_sql:
              query: >-
                select sum(quantity * price_cents) from orders join order_items
                using (order_id) join products using (product_id) where status =
                'paid' and category = 'kitchen'
      - The answer is 91750.
  - when: How many paid orders hold at least one kitchen product?
    replies:
      - calls:
          - run_sql:
              query: >-
                select count(distinct order_id) from orders join order_items
                using (order_id) join products using (product_id) where status =
                'paid' and category = 'kitchen'
      - The answer is 22.
  - when: How many products are in no order at all?
    replies:
      - calls:
          - run_sql:
              query: >-
                select count(*) from products where product_id not in (select
                product_id from order_items)
      - The answer is 1.
  - when: How many units does a paid order hold on average?
    replies:
      - calls:
          - run_sql:
              query: >-
                select round(1.0 * sum(quantity) / count(distinct order_id), 2)
                from orders join order_items using (order_id) where status =
                'paid'
      - The answer is 3.19.
