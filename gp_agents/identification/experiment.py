"""Whether a log's experiment can identify a plant."""

from gp_agents.identification.feedback import is_closed_loop as is_closed_loop
