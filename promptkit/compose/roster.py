"""All the prompts of a project at one moment, apart from its files."""

from typing import NamedTuple

from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import PROFILES
from promptkit.compose.models import choose_default, choose_variant
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt, prompt_name
from promptkit.errors import Problem, PromptkitError


class Roster(NamedTuple):
    """By name, the prompts that can be assembled, and what is wrong with each of the others."""

    prompts: dict[str, Prompt]
    broken: dict[str, tuple[Problem, ...]]

    @classmethod
    def of(cls, project: Assembler) -> "Roster":
        prompts, broken = {}, {}
        for profile in project.names:
            for variant in dict.fromkeys((DEFAULT_VARIANT, *project.variant_paths(profile))):
                name = prompt_name(profile, variant)
                try:
                    prompts[name] = project.prompt(profile, variant)
                except PromptkitError as error:
                    broken[name] = error.problems
        return cls(prompts, broken)

    def default(self) -> str | None:
        profiles = (p for p in self.prompts.values() if p.variant == DEFAULT_VARIANT)
        return choose_default({prompt.name: prompt._selection for prompt in profiles})

    def find(self, name: str, *, variant: str | None, model: str | None) -> Prompt | None:
        """As `Assembler.find`. None where that would raise."""
        profile, at, named_variant = name.partition("@")
        if sum((bool(at), variant is not None, model is not None)) > 1:
            return None
        if model is not None:
            if any(other.partition("@")[0] == profile for other in self.broken):
                return None
            family = {
                p.variant: p._selection for p in self.prompts.values() if p.profile == profile
            }
            variant = choose_variant(model, family, f"{PROFILES}/{profile}").variant
        return self.prompts.get(prompt_name(profile, variant or named_variant or DEFAULT_VARIANT))

    def differing(self, other: "Roster") -> list[str]:
        """The prompts that only one has, or that are not the same or are chosen differently."""

        def essence(prompt: Prompt | None) -> object:
            return prompt and (prompt.identity, prompt._selection)

        names = sorted({*self.prompts, *other.prompts})
        return [n for n in names if essence(self.prompts.get(n)) != essence(other.prompts.get(n))]
