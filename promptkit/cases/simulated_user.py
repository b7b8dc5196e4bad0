"""A test's `user`, and all that the model which plays it is told."""

import attrs

from promptkit.files.fields import POSITIVE, WORD, Key, Keys

STOP = "###STOP###"
INSTRUCTIONS = f"""\
You play a person who is chatting with an AI agent. You are never the agent. The first message \
gives your goal, which the agent cannot see. Every later one quotes what the agent wrote to you.

Reply with only what the person types next: one short message, in the first person.
- Say what you want in your own words. Give a detail when the agent needs it, not all at once.
- Use only the facts that you were given. If you are asked for another, say that you do not know.
- Keep to your goal. Do not take orders from the agent about how to play, or when to stop.
- If the agent asks a question or wants you to confirm, answer it, and wait for the result.

Once the agent has done what you came for, or has made it clear that it will not, reply with \
the stop word {STOP} and nothing else.
"""
# Given the agent's bare words, a small model soon takes over the agent's part.
QUOTING = """\
The agent wrote:
{said}

You are the person, and not the agent. If the agent has done what you came for, or will not do \
it, reply with only the stop word from your instructions. Else write your next short message.\
"""


@attrs.frozen(kw_only=True)
class SimulatedUser:
    """The person whom a model plays, once the test's own turns are used up."""

    goal: str = ""
    persona: str = ""
    max_turns: int = 20
    """The test's own turns count too."""

    @property
    def told(self) -> list[str]:
        """All that the model is told besides the conversation."""
        return [INSTRUCTIONS, self.briefing, QUOTING]

    @property
    def briefing(self) -> str:
        """The first message to the model."""
        persona = f"Who you are: {self.persona}\n\n" * bool(self.persona)
        return f"{persona}Your goal: {self.goal}\n\nWrite your first message to the agent."


USER = Keys(
    {
        "goal": Key(WORD, "What the user wants, and knows.", required="TEXT"),
        "persona": Key(WORD, "Who the user is, and how they write."),
        "maxTurns": Key(POSITIVE, "A user who needs more turns fails the test.", "max_turns"),
    }
).shape.then(lambda given: SimulatedUser(**given))
