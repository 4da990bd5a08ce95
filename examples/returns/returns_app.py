"""A returns desk. The agent has tools, and a simulated customer alone knows the order's number."""

import json

from synth_ai import task_app

MOST_DAYS = 30
MOST_STEPS = 6
ITEMS = ("kettle", "lamp", "scarf", "tent", "radio")
ORDERS = [
    {"order": f"A{101 + n}", "item": ITEMS[n % len(ITEMS)], "days": (7 * n + 3) % 60}
    for n in range(40)
]

RULES = (
    "You work at a shop's returns desk. Ask for the order number and look the order up. Refund it "
    f"if it is at most {MOST_DAYS} days old, and otherwise decline it. Be brief."
)
GOAL = (
    "You are a customer of a shop, and want your money back for a {item}. Your order number is "
    "{order}, which you say only when you are asked for it. Answer in one sentence."
)
PURPOSES = {
    "look_up": "Give an order's item and its age in days.",
    "refund": "Pay an order back. This ends the conversation.",
    "decline": "Refuse to pay an order back. This ends the conversation.",
}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": PARAMETERS}}
    for name, text in PURPOSES.items()
]


@task_app("returns", tasks=ORDERS)
async def returns(task, policy, episode):
    customer = policy.role("user")
    # Each side has a conversation of its own, in which it is the assistant.
    theirs = [{"role": "system", "content": GOAL.format(**task)}]
    ours = [{"role": "system", "content": RULES}]
    said, actions = "Hello, how can I help?", []
    for _ in range(MOST_STEPS):
        if said is not None:
            theirs.append({"role": "user", "content": said})
            answer = await customer.chat(theirs)
            theirs.append(answer.message)
            ours.append({"role": "user", "content": answer.text})
        reply = await policy.chat(ours, tools=TOOLS)
        ours.append(reply.message)
        said = None if reply.tool_calls else reply.text
        for call in reply.tool_calls:
            order = (call.arguments or {}).get("order")
            actions.append((call.name, order))
            ours.append({"role": "tool", "tool_call_id": call.id, "content": use(call.name, order)})
        if any(name in ("refund", "decline") for name, _ in actions):
            break
    return grade(task, actions, episode.config["grading"])


def use(tool, order):
    found = next((each for each in ORDERS if each["order"] == order), None)
    if tool not in PURPOSES or not found:
        return "There is no such tool, or no such order."
    return json.dumps(found) if tool == "look_up" else "Done."


def grade(task, actions, grading):
    is_due, order = task["days"] <= MOST_DAYS, task["order"]
    refunded = [which for name, which in actions if name == "refund"]
    is_paid_rightly = refunded == [order] * is_due
    procedure = [("look_up", order), ("refund" if is_due else "decline", order)]
    scores = {"money": is_paid_rightly, "procedure": is_paid_rightly and actions[-2:] == procedure}
    return {"score": scores[grading], "metrics": {"tool_calls": len(actions)}}
