"""An import-linter contract against circles of modules. Its own `acyclic_siblings` compares packages."""

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    """No module imports itself by way of others, at its top or in a function."""

    def check(self, graph, verbose):
        imported_by = graph.find_modules_directly_imported_by
        imports = ((module, other) for module in graph.modules for other in imported_by(module))
        chains = (graph.find_shortest_chain(other, module) for module, other in imports if other != module)
        circles = {frozenset(chain): chain for chain in chains if chain}
        return ContractCheck(kept=not circles, metadata={"circles": sorted(circles.values())})

    def render_broken_contract(self, check):
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join([*circle, circle[0]]), bold=False)
