"""The look that all dashboards share, built with Grafana's own typed models."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | table.Panel | timeseries.Panel
Variable = Builder[model.VariableModel]

SOURCE = model.DataSourceRef(type_val="prometheus", uid="prometheus")
GRID_WIDTH = 24
TAG = "penstock"


def query(expression: str, number: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).ref_id(ascii_uppercase[number])


def thresholds(base: str, steps: Mapping[str, float]) -> dashboard.ThresholdsConfig:
    colors = [model.Threshold(None, base), *(model.Threshold(value, color) for color, value in steps.items())]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(colors)


def figure(title: str, about: str, unit: str, expression: str, **colors_from: float) -> stat.Panel:
    """One number. With `orange=` or `red=`, it is green below those values."""
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .height(4)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.BACKGROUND if colors_from else styles.BigValueColorMode.NONE)
        .thresholds(thresholds("green", colors_from))
    )


def chart(
    title: str, about: str, unit: str, lines: Mapping[str, str], limit: float | None = None
) -> timeseries.Panel:
    """`lines` gives a query for each legend. `limit` is drawn as a dashed line."""
    targets: list[Builder[Dataquery]] = [
        query(expression, number).range().legend_format(legend)
        for number, (legend, expression) in enumerate(lines.items())
    ]
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .height(8)
        .targets(targets)
        .axis_soft_min(0)
        .show_points(styles.VisibilityMode.AUTO)
        .legend(legend.display_mode(styles.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(styles.SortOrder.DESCENDING))
    )
    if limit is not None:
        dashed = common.GraphThresholdsStyleConfig().mode(styles.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(thresholds("transparent", {"red": limit})).thresholds_style(dashed)
    return panel


def listing(title: str, about: str, columns: Mapping[str, tuple[str, str]]) -> table.Panel:
    """`columns` gives a unit and a query for each heading. Results with equal labels share a row."""
    panel = table.Panel().title(title).description(about).height(8).filterable(True)
    headings = {}
    for number, (heading, (unit, expression)) in enumerate(columns.items()):
        panel.with_target(query(expression, number).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(heading, [model.DynamicConfigValue("unit", unit)])
        # Grafana adds the query's letter only when there are several.
        headings[f"Value #{ascii_uppercase[number]}" if len(columns) > 1 else "Value"] = heading
    arrangement = {"excludeByName": {"Time": True, "__name__": True}, "renameByName": headings}
    panel.with_transformation(model.DataTransformerConfig("merge", options={}))
    return panel.with_transformation(model.DataTransformerConfig("organize", options=arrangement))


def choice(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def text_box(name: str, about: str, default: str) -> dashboard.TextBoxVariable:
    box = dashboard.TextBoxVariable(name).label(name.capitalize()).description(about)
    return box.default_value(default).current(model.VariableOption(text=default, value=default))


def page(
    name: str, title: str, variables: Sequence[Variable], sections: Mapping[str, Sequence[Sequence[Panel]]]
) -> dashboard.Dashboard:
    """A section is a list of lines, and the panels of a line share its width."""
    others = dashboard.DashboardLink("Penstock").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    built = (
        dashboard.Dashboard(f"Penstock: {title}")
        .uid(f"{TAG}-{name}")
        .tags([TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables(list(variables))
        .link(others.include_vars(True).keep_time(True))
    )
    number = 0
    for heading, lines in sections.items():
        built.with_row(dashboard.Row(heading).id(number := number + 1))
        for line in lines:
            for panel in line:
                built.with_panel(
                    panel.id(number := number + 1).datasource(SOURCE).span(GRID_WIDTH // len(line))
                )
    return built
