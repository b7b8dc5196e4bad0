description: Answers a question about the warehouse with a query, and gets the number right
category: answering
agent: data-qa
dataset: warehouse-questions.csv
prompt: "{{ question }} Use the warehouse, and end your reply with the number, to two decimals if it has any."
behavior:
  mustCall: run_sql
answer:
  number: "{{ answer }}"
  tolerance: 0.01
